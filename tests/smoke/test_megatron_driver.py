"""The Megatron driver on the real megatron-core, against a plain PyTorch loop."""

import shlex

import pytest

from cfgx.runtime.drivers.protocol import Miniature
from cfgx.smoke.traces import compare_traces, incomplete, moved

pytestmark = pytest.mark.frameworks

BATCH = "--micro-batch-size 2 --global-batch-size 64"
JOB = f"{BATCH} --train-iters 100 --lr 1e-3 --weight-decay 0.1 --lr-decay-style cosine --lr-warmup-iters 10"
ZERO_1 = "--use-distributed-optimizer"
FSDP = "--use-megatron-fsdp --ckpt-format fsdp_dtensor --data-parallel-sharding-strategy"
OFFLOAD = f"--optimizer-cpu-offload --use-precision-aware-optimizer {ZERO_1}"
RECOMPUTE = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
TENSOR = "--tensor-model-parallel-size 2"
PIPELINE = "--pipeline-model-parallel-size 2"
REFERENCE = {
    "optimizer": {"call": "torch.optim.AdamW", "kwargs": {"lr": 1e-3, "weight_decay": 0.1}},
    "no_decay": {"vectors": True},
    "clip": 1.0,
    "scheduler": {"call": "transformers.get_cosine_schedule_with_warmup", "args": [10, 100]},
}


def native(flags, **others):
    return {"argv": shlex.split(flags), "world_size": 8} | others


def miniature(**layout):
    """Four steps across the end of the warm-up, on eight samples each whatever the layout."""
    mini = Miniature(steps=4, first_step=9, **layout)
    mini.accumulation = 4 // mini.data
    return mini


def done(result):
    assert result.outcome == "done", f"{result.message} ({result.log})"
    return result


@pytest.fixture
def megatron(worker):
    return worker("megatron")


@pytest.fixture
def differences(worker):
    def compare(result, mini, **changes):
        assert incomplete(done(result), mini) is None
        assert moved(result)
        plain = miniature(
            stand_in_optimizer=mini.stand_in_optimizer, stand_in_schedule=mini.stand_in_schedule
        )
        reference = done(worker("reference").miniature(REFERENCE | changes, plain))
        assert result.observed.decay.keys() == reference.observed.decay.keys()
        return compare_traces(reference, result, mini)

    return compare


DEFAULTS = {
    "global_batch": 16, "accumulation": 1, "dtype": "fp32", "stage": 0, "recompute": "none", "clip_norm": 1.0,
    "optimizer": "adam", "decoupled": True, "weight_decay": 0.01, "betas": [0.9, 0.999], "eps": 1e-8,
}  # fmt: skip
FACTS = [
    ("--micro-batch-size 2 --train-iters 10 --lr 1", DEFAULTS),
    (f"{JOB} {TENSOR} {PIPELINE} --bf16", {"data": 2, "accumulation": 16, "tensor": 2, "dtype": "bf16"}),
    (f"{JOB} {PIPELINE} --num-layers 12 --num-layers-per-virtual-pipeline-stage 2", {"chunks": 3}),
    (f"{JOB} --context-parallel-size 2", {"data": 4}),
    (f"{JOB} --num-experts 8 --expert-model-parallel-size 4 --disable-bias-linear", {"data": 8}),
    (f"{JOB} {OFFLOAD}", {"stage": 1, "offload_optimizer": "cpu"}),
    (f"{JOB} {FSDP} optim_grads", {"stage": 2}),
    (f"{JOB} --data-parallel-sharding-strategy optim_grads_params", {"stage": 0}),
    (f"{JOB} --recompute-granularity full --recompute-activations", {"recompute": "selective"}),
    (f"{JOB} --optimizer sgd --clip-grad 0", {"momentum": 0.9, "decoupled": False, "clip_norm": 0}),
    (f"{BATCH} --lr 1 --train-samples 1000", {"steps": 15}),
    (f"{BATCH} --lr 1 --lr-decay-iters 50", {"steps": None, "schedule_steps": 50, "unknown": []}),
    (f"{BATCH} --lr 1", {"steps": None, "unknown": ["schedule"]}),
    (f"{BATCH} --train-iters 10 --min-lr 0.1", {"unknown": ["optimizer", "schedule"]}),
]


@pytest.mark.parametrize(("flags", "expected"), FACTS)
def test_facts_are_read_back(megatron, flags, expected):
    facts = done(megatron.full_size(native(flags))).facts
    assert {name: getattr(facts, name) for name in expected} == expected


def test_what_the_flags_cannot_say_stays_unknown(megatron):
    assert done(megatron.full_size(native(JOB, unknown=["schedule"]))).facts.unknown == ["schedule"]


def test_a_job_is_not_refused_for_what_only_the_cluster_has(megatron):
    flags = f"""{JOB} {TENSOR} --bf16 --sequence-parallel --tp-comm-overlap --fp8-format hybrid {ZERO_1}
        --position-embedding-type rope --use-precision-aware-optimizer --exp-avg-dtype bf16 --swiglu
        --num-experts 4 --moe-grouped-gemm --moe-permute-fusion --moe-router-fusion --disable-bias-linear
        --moe-token-dispatcher-type alltoall --load /absent --use-checkpoint-args --spec absent.module spec
        --tokenizer-type HuggingFaceTokenizer --tokenizer-model /absent --data-args-path /absent"""
    notes = " ".join(done(megatron.full_size(native(flags, world_size=None))).notes)
    for stood_in in ("GPU", "Transformer Engine", "--use-checkpoint-args", "--num-layers"):
        assert stood_in in notes


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--checkpoint-activations", "exits with status 0"),
        ("--no-such-flag", "--no-such-flag"),
        ("--global-batch-size 60", "divisible"),
        (f"{TENSOR} --num-attention-heads 3", "num_attention_heads"),
        ("--recompute-granularity full", "recompute_method"),
        ("--lr-warmup-iters 100", "lr_warmup_steps < self.lr_decay_steps"),
        (f"{FSDP} optim --bf16", "megatron_fsdp_main_grads_dtype"),
    ],
)
def test_a_refusal_is_in_megatrons_words(megatron, flags, reason):
    result = megatron.full_size(native(f"{JOB} {flags}"))
    assert result.outcome == "refused"
    assert reason in result.message


@pytest.mark.parametrize(("release", "outcome"), [("0.21.0", "refused"), ("0.16.0", "cannot-run")])
def test_a_refusal_binds_only_the_installed_release(megatron, release, outcome):
    assert megatron.full_size(native(f"{JOB} {FSDP} optim --bf16", release=release)).outcome == outcome


@pytest.mark.parametrize(
    ("style", "warmup", "rates"),
    [
        ("constant", 2, [0, 0.5, 1, 1, 1, 1]),
        ("linear", 2, [0, 0.5, 1, 0.775, 0.55, 0.325]),
        ("cosine", 2, [0, 0.5, 1, 0.8682, 0.55, 0.2318]),
        ("inverse-square-root", 2, [0, 0.5, 1, 0.8165, 0.7071, 0.6325]),
        ("WSD --lr-wsd-decay-iters 3", 2, [0, 0.5, 1, 1, 0.6287, 0.3339]),
        ("linear", 0, [1, 0.85, 0.7, 0.55, 0.4, 0.25]),
        ("inverse-square-root", 0, [1, 0.3536, 0.25, 0.2041, 0.1768, 0.1581]),
    ],
)
def test_the_schedule_is_read_at_every_step(megatron, style, warmup, rates):
    flags = "--micro-batch-size 1 --train-iters 6 --lr 1 --min-lr 0.1"
    result = megatron.full_size(native(f"{flags} --lr-decay-style {style} --lr-warmup-iters {warmup}"))
    assert list(done(result).rates) == pytest.approx(rates, abs=1e-4)


@pytest.mark.parametrize(("length", "gaps"), [("--train-iters 4", 1), ("--train-samples 48", 2)])
def test_a_growing_batch_moves_the_schedule_by_its_samples(megatron, length, gaps):
    flags = f"--micro-batch-size 1 --seq-length 10 {length} --lr 1 --step-batch-size-schedule '0:8 160:16'"
    result = done(megatron.full_size(native(flags)))
    assert list(result.rates) == pytest.approx([1, 40 / 48, 32 / 48, 16 / 48])
    assert result.facts.global_batch == 16
    assert len(result.gaps) == gaps
    assert "8, 16" in result.gaps[-1]


INTERLEAVED = f"{PIPELINE} --num-layers-per-virtual-pipeline-stage 1"
OVERLAP = "--overlap-grad-reduce --overlap-param-gather"
MINIATURES = {
    "data 2": ("", {"world": 2}, {"stage": 0, "recompute": "none", "offload_optimizer": False}),
    "distributed optimizer": (f"{ZERO_1} {OVERLAP}", {"world": 2}, {"stage": 1}),
    "fsdp 2": (f"{FSDP} optim_grads", {"world": 2}, {"stage": 2}),
    "fsdp 3": (f"{FSDP} optim_grads_params {RECOMPUTE}", {"world": 2}, {"stage": 3, "recompute": "full"}),
    "offload": (OFFLOAD, {"world": 2}, {"stage": 1, "offload_optimizer": True}),
    "tensor 2": (f"{TENSOR} --recompute-activations", {"world": 2, "tensor": 2}, {"recompute": "selective"}),
    "pipeline 2": (f"{PIPELINE} {RECOMPUTE}", {"world": 2, "pipeline": 2}, {"recompute": "full"}),
    "interleaved": (INTERLEAVED, {"world": 2, "pipeline": 2}, {}),
    "bf16": (f"--bf16 {OFFLOAD}", {"world": 2, "dtype": "bf16"}, {"offload_optimizer": True}),
    "fp16": ("--fp16", {"dtype": "fp16"}, {}),
    "bf16 job in fp32": ("--bf16 --grad-reduce-in-bf16 --use-flash-attn --save /absent", {}, {}),
    "stand-ins": ("--optimizer sgd", {"stand_in_optimizer": True, "stand_in_schedule": True}, {}),
}


@pytest.mark.parametrize(("flags", "layout", "seen"), MINIATURES.values(), ids=MINIATURES)
def test_pretrain_matches_a_plain_loop(megatron, differences, flags, layout, seen):
    mini = miniature(**layout)
    result = megatron.miniature(native(f"{JOB} {flags}"), mini)
    assert differences(result, mini) == []
    assert {name: getattr(result.observed, name) for name in seen} == seen
    assert result.gaps == []


def test_sgd_without_clipping_still_reports_the_gradient_norm(megatron, differences):
    mini = miniature()
    result = megatron.miniature(native(f"{JOB} --optimizer sgd --clip-grad 0"), mini)
    sgd = {"call": "torch.optim.SGD", "kwargs": {"lr": 1e-3, "momentum": 0.9, "weight_decay": 0.1}}
    assert differences(result, mini, optimizer=sgd, clip=None) == []
    assert all(step.grad_norm > 1 for step in result.steps)


def test_the_jobs_own_flags_reach_the_miniature(megatron, differences):
    mini = miniature()
    result = megatron.miniature(native(f"{JOB} --adam-beta2 0.95 --context-parallel-size 2"), mini)
    assert differences(result, mini)[0].quantity == "change in weights"
    assert "context parallelism" in result.gaps[0]


def test_the_miniature_keeps_the_full_size_sample_clock(megatron):
    job = native(f"{BATCH} --train-samples 6400 --lr 0.01 --lr-decay-style inverse-square-root")
    result = done(megatron.miniature(job, miniature()))
    assert [step.rate for step in result.steps] == pytest.approx(
        [0.01 / (64 * n) ** 0.5 for n in range(8, 12)]
    )


def test_an_entry_module_is_applied_in_both_stages(megatron, tmp_path):
    entry = tmp_path / "entry.py"
    entry.write_text(
        "from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler\n"
        "from megatron.core.optimizer import OptimizerConfig\n"
        "def patch():\n"
        "    OptimizerConfig.decoupled_weight_decay = property(lambda _: False, lambda *_: None)\n"
        "    OptimizerParamScheduler.get_lr = lambda self, group: 1e-6 * self.num_steps\n"
    )
    job = native(JOB, entry=str(entry))
    full = done(megatron.full_size(job))
    assert full.facts.decoupled is False
    assert full.rates[8] == pytest.approx(1e-6 * 8 * 64)
    assert done(megatron.miniature(job, miniature())).steps[0].rate == pytest.approx(1e-6 * 8 * 64)


@pytest.mark.parametrize(
    ("flags", "layout", "cause"),
    [
        (f"{FSDP} optim_grads {PIPELINE}", {"world": 2, "pipeline": 2}, "FSDP with a pipeline"),
        (f"{FSDP} optim_grads {OFFLOAD}", {"world": 2}, "FSDP with optimizer offload"),
        (f"{FSDP} optim_grads --fp16", {"world": 2, "dtype": "fp16"}, "FSDP with --fp16"),
        (f"{OFFLOAD} --fp16", {"dtype": "fp16"}, "--accumulate-allreduce-grads-in-fp32"),
    ],
)
def test_settings_that_megatron_accepts_and_crashes_on(megatron, flags, layout, cause):
    result = megatron.miniature(native(f"{JOB} {flags}"), miniature(**layout))
    assert result.outcome == "refused"
    assert cause in result.message
