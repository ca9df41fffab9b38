"""Mistranslations, planted in text that cfgx really generated. The smoke run must catch and blame each."""

from pathlib import Path

import pytest

import cfgx
from cfgx.api.verifying import native_of
from cfgx.smoke.options import SmokeOptions
from tests.conversions.features import FULL_RECOMPUTE
from tests.conversions.running import convert, reasons
from tests.conversions.sources import CHECKPOINTED_MODEL, deepspeed, megatron, section, zero

pytestmark = pytest.mark.frameworks

DEEPSPEED, BOOSTER, GPC, MEGATRON = "deepspeed", "colossalai", "colossalai-gpc", "megatron"
# Megatron says the first job in flags alone, and DeepSpeed the second in JSON alone.
SOURCES = {
    "plain": megatron(FULL_RECOMPUTE),
    "sharded": deepspeed(
        zero(1, "offload_optimizer"),
        {"scheduler": section("WarmupLR", warmup_max_lr=4e-4, warmup_num_steps=40, warmup_type="linear")},
        model=CHECKPOINTED_MODEL,
    ),
}

# name: (source, target, old text, new text, the setting to blame)
AT_FULL_SIZE = {
    "accumulation doubled": ("plain", BOOSTER, "ACCUMULATION = 4", "ACCUMULATION = 8", "batch.global"),
    "accumulation lost": ("plain", GPC, "gradient_accumulation = 4", "", "batch.global"),
    "the global batch as BATCH_SIZE": ("plain", GPC, "BATCH_SIZE = 2", "BATCH_SIZE = 64", "batch.global"),
    "one rank's batch as global": ("plain", MEGATRON, "batch-size 64", "batch-size 16", "batch.global"),
    "half the ranks": ("plain", BOOSTER, "WORLD_SIZE = 8", "WORLD_SIZE = 4", "batch.global"),
    "a step short": ("plain", DEEPSPEED, "TRAIN_STEPS = 1200", "TRAIN_STEPS = 1199", "run.steps"),
    "bf16 for fp32": ("plain", MEGATRON, "--optimizer adam", "--optimizer adam --bf16", "precision.dtype"),
    "schedule one step off": ("plain", BOOSTER, "rate(step) /", "rate(step + 1) /", "schedule"),
    "logarithmic warm-up": ("sharded", DEEPSPEED, '"linear"', '"log"', "schedule"),
    "a warm-up one step longer": ("plain", MEGATRON, "warmup-iters 50", "warmup-iters 51", "schedule"),
    "a wrong end of decay": ("plain", GPC, "DECAY_END = 1200", "DECAY_END = 1250", "schedule"),
    "decay to zero": ("plain", DEEPSPEED, "MIN_LR = 3e-5", "MIN_LR = 0", "schedule"),
    "the default decay style": ("plain", MEGATRON, "--lr-decay-style cosine", "", "schedule"),
    "a clock in micro-batches": ("sharded", MEGATRON, "().global_batch", "().micro_batch", "schedule"),
    "scheduler lost": ("plain", DEEPSPEED, "lr_scheduler=build_scheduler,", "", "schedule"),
    "ten times the rate": ("sharded", DEEPSPEED, 'max_lr": 0.0004', 'max_lr": 0.004', "optimizer.lr"),
    "coupled for decoupled decay": ("plain", GPC, "optim.AdamW(", "optim.Adam(", "optimizer.decay_mode"),
    "the default decay": ("plain", MEGATRON, "--weight-decay 0.1", "", "optimizer.weight_decay"),
    "clipping lost": ("plain", DEEPSPEED, 'clipping": 1.0', 'clipping": 0', "optimizer.clip_norm"),
    "the default clipping": ("sharded", MEGATRON, "--clip-grad 0.5", "", "optimizer.clip_norm"),
    "clipping not passed on": ("sharded", BOOSTER, "max_norm=CLIP_NORM,", "", "optimizer.clip_norm"),
    "a wrong beta2": ("plain", MEGATRON, "--adam-beta2 0.95", "", "optimizer.beta2"),
    "betas not passed on": ("plain", BOOSTER, "betas=(BETA1, BETA2),", "", "optimizer.beta2"),
    "a wrong epsilon": ("plain", GPC, "EPS = 1e-8", "EPS = 1e-6", "optimizer.eps"),
    "SGD for Adam": ("plain", MEGATRON, "--optimizer adam", "--optimizer sgd", "optimizer.name"),
    "recompute lost": ("plain", GPC, "RECOMPUTE = True", "RECOMPUTE = False", "recompute.mode"),
    "offload that does nothing": ("sharded", DEEPSPEED, '"stage": 1', '"stage": 0', "offload.optimizer"),
}
# Every setting reads back right here, and only training shows the fault.
IN_MINIATURE = {
    "loss divided twice": ("plain", DEEPSPEED, "backward(loss)", "backward(loss / 4)", "batch.accumulation"),
    "loss never divided": ("plain", BOOSTER, ")) / ACCUMULATION", "))", "batch.accumulation"),
    "gradients never zeroed": ("plain", BOOSTER, "state.optimizer.zero_grad()", "pass", "batch.accumulation"),
    "every rank on the same data": (
        "plain",
        GPC,
        "data_rank=gpc.get_local_rank(ParallelMode.DATA)",
        "data_rank=0",
        "batch.accumulation",
    ),
    "scheduler stepped for each micro-batch": (
        "plain",
        GPC,
        "engine.backward(loss)",
        "engine.backward(loss); state.scheduler.step()",
        "schedule",
    ),
    "biases decayed": ("plain", DEEPSPEED, ', "weight_decay": 0.0}', "}", "optimizer.no_decay"),
    "biases decayed by the entry script": (
        "sharded",
        MEGATRON,
        "def patch():\n",
        "def patch():\n    import megatron.training.training as t\n"
        "    t.get_standard_config_overrides = lambda config: {}\n",
        "optimizer.no_decay",
    ),
    "clipping lost in the loop": (
        "plain",
        BOOSTER,
        "state.optimizer.clip_grad_by_norm(CLIP_NORM)",
        "0.0",
        "optimizer.clip_norm",
    ),
    "micro-batches clipped as they accumulate": (
        "plain",
        GPC,
        "    clip_once_a_step(state, optimizer)\n",
        "",
        "batch.accumulation",
    ),
    "recompute that does nothing": (
        "plain",
        BOOSTER,
        "model.gradient_checkpointing_enable()",
        "pass",
        "recompute.mode",
    ),
}


def generated(folder, source, target, old=None, new=None):
    """The source, and its translation as `cfgx verify` reads it once `old` has become `new`."""
    conversion = convert(SOURCES[source], target, folder)
    if old is not None:
        (path,) = (path for path in map(Path, conversion.files) if old in path.read_text())
        assert path.read_text().count(old) == 1
        path.write_text(path.read_text().replace(old, new))
    return native_of(conversion.source), native_of(cfgx.show(folder / target, dialect=target))


@pytest.mark.parametrize(("source", "target"), sorted({case[:2] for case in AT_FULL_SIZE.values()}))
def test_unedited_output_passes_at_full_size(conversions, tmp_path, source, target):
    (verdict,) = conversions.verify_at_full_size([generated(tmp_path, source, target)])
    assert (verdict.status, reasons(verdict)) == ("passed", [])


@pytest.mark.parametrize(("source", "target"), sorted({case[:2] for case in IN_MINIATURE.values()}))
def test_unedited_output_passes_in_miniature(conversions, tmp_path, source, target):
    verdict = conversions.verify(*generated(tmp_path, source, target))
    assert (verdict.status, reasons(verdict)) == ("passed", [])


@pytest.mark.parametrize("name", AT_FULL_SIZE)
def test_caught_at_full_size(conversions, tmp_path, name):
    *edit, setting = AT_FULL_SIZE[name]
    (verdict,) = conversions.verify_at_full_size([generated(tmp_path, *edit)])
    assert (verdict.status, verdict.faults) == ("failed", [])
    assert verdict.first_difference.setting == setting, reasons(verdict)


@pytest.mark.parametrize("name", IN_MINIATURE)
def test_caught_in_miniature(conversions, tmp_path, name):
    *edit, setting = IN_MINIATURE[name]
    verdict = conversions.verify(*generated(tmp_path, *edit))
    assert (verdict.status, verdict.faults) == ("failed", [])
    assert verdict.first_difference.setting == setting, reasons(verdict)


def test_unedited_output_is_imported_without_being_asked(conversions, tmp_path):
    verdict = conversions.verify(*generated(tmp_path, "sharded", MEGATRON), SmokeOptions())
    assert (verdict.status, reasons(verdict)) == ("passed", [])


def test_an_entry_script_that_may_not_run_is_a_gap_and_no_difference(conversions, tmp_path):
    edit = ("import runpy\n", "import runpy\nimport time\n")
    verdict = conversions.verify(*generated(tmp_path, "sharded", MEGATRON, *edit), SmokeOptions())
    assert (verdict.status, verdict.first_difference) == ("partial", None)
    assert "target: entry.py changes the job, but runs only under --execute" in verdict.gaps
