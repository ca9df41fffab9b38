import json
import subprocess
import sys

import pytest

import cfgx
from cfgx.cli.running import run
from cfgx.reference.counterparts import is_indirect, meaning
from cfgx.reference.dialects import all_probes
from cfgx.reference.lookup import find
from cfgx.reference.places import TABLES
from cfgx.reference.qualifiers import qualifier
from cfgx.schemas.keys import schema


def found(name, dialect=None):
    return [(match.dialect or match.kind, match.name) for match in cfgx.explain(name, dialect).matches]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("--clip-grad", ("megatron", "--clip-grad")),
        ("--clip-grad=1.0", ("megatron", "--clip-grad")),
        ("--clip-grad 1.0", ("megatron", "--clip-grad")),
        ("clip_grad", ("megatron", "--clip-grad")),
        ("args.clip_grad", ("megatron", "--clip-grad")),
        ("NUM_MICRO_BATCHES", ("colossalai-gpc", "NUM_MICRO_BATCHES")),
        ("gpc.config.NUM_MICRO_BATCHES", ("colossalai-gpc", "NUM_MICRO_BATCHES")),
        ("zero_optimization.stage", ("deepspeed", "zero_optimization.stage")),
        ('"train_batch_size": 8', ("deepspeed", "train_batch_size")),
        ("bfloat16.enabled", ("deepspeed", "bf16.enabled")),
        ("GeminiPlugin.max_norm", ("colossalai", "GeminiPlugin.max_norm")),
        ("colossalai.booster.plugin.GeminiPlugin", ("colossalai", "GeminiPlugin")),
        ("--per_device_train_batch_size", ("huggingface", "per_device_train_batch_size")),
        ("batch.micro", ("plan", "batch.micro")),
        ("batch-not-divisible", ("rule", "batch-not-divisible")),
        ("assumed-path", ("notice", "assumed-path")),
        ("missing-facts", ("message", "missing-facts")),
        ("loop-zeroes-gradients", ("message", "loop-zeroes-gradients")),
        ("too-much-work", ("message", "too-much-work")),
        ("deepspeed -> colossalai", ("codemod", "deepspeed->colossalai")),
    ],
)
def test_any_spelling_is_found(name, first):
    assert found(name)[0] == first


@pytest.mark.parametrize("table", TABLES)
def test_every_spelling_of_every_key_is_found(table):
    for key in schema(table):
        for spelling in key.spellings:
            if key.name == spelling and spelling.isidentifier():
                continue  # a bare word has many matches, which would make this slow
            assert (table, key.name) in [(entry.dialect, entry.name) for entry in find(spelling)]


def test_several_matches_come_together_and_a_dialect_narrows_them():
    stages = {("deepspeed", "zero_optimization.stage"), ("colossalai", "LowLevelZeroPlugin.stage")}
    assert stages <= set(found("stage"))
    assert stages - set(found("stage", "deepspeed")) == {("colossalai", "LowLevelZeroPlugin.stage")}
    assert ("deepspeed", "optimizer.params.AdamW.lr") in found("optimizer.params.lr")


def test_a_release_picks_its_own_default():
    old, new = (cfgx.explain("gradient_clipping", pin).to_json() for pin in ("deepspeed@0.14.4", "deepspeed"))
    assert (old["matches"][0]["default"], new["matches"][0]["default"]) == (0, 1)
    assert new["matches"][0]["changes"] == ["in 0.19.3, the default went from `0.0` to `1.0`"]


@pytest.mark.parametrize(
    ("name", "dialect", "counterpart"),
    [
        ("--clip-grad", "deepspeed", "gradient_clipping"),
        ("--clip-grad", "colossalai-gpc", "clip_grad_norm"),
        ("--train-iters", "colossalai-gpc", "TRAIN_ITERS"),
        ("--fp16", "deepspeed", "fp16.enabled"),
        ("--bf16", "colossalai-gpc", "zero.model_config.bf16"),
        ("--lr-warmup-iters", "deepspeed", "scheduler.params.warmup_num_steps"),
        ("--checkpoint-activations", "colossalai-gpc", "model.checkpoint"),
        ("BATCH_SIZE", "megatron", "--micro-batch-size"),
        ("gradient_accumulation_steps", "colossalai", "backward passes for each step"),
        ("zero_optimization.stage", "colossalai", "LowLevelZeroPlugin.stage"),
        ("GeminiPlugin.max_norm", "paddle", "--max_grad_norm"),
    ],
)
def test_the_first_counterpart_is_the_usual_one(name, dialect, counterpart):
    assert cfgx.explain(name).to_json()["matches"][0]["counterparts"][dialect][0] == counterpart


def test_a_factor_or_a_modifier_does_not_pass_for_a_counterpart():
    whole = cfgx.explain("--global-batch-size").matches[0]
    assert whole.data["counterparts"]["colossalai-gpc"] == []
    formula = "colossalai-gpc: no key; it is `BATCH_SIZE` x `gradient_accumulation` x data"
    assert formula in dict(whole.facts)["Counterparts"]
    assert cfgx.explain("--make-vocab-size-divisible-by").matches[0].data["counterparts"] == {}


@pytest.mark.parametrize(
    ("name", "dialect", "false_friend"),
    [
        ("--micro-batch-size", "colossalai", "HybridParallelPlugin.num_microbatches"),
        ("gradient_accumulation", "paddle", "--global_batch_size"),
    ],
)
def test_one_factor_of_the_batch_does_not_pass_for_another(name, dialect, false_friend):
    assert false_friend not in cfgx.explain(name).matches[0].data["counterparts"][dialect]


def test_a_key_whose_value_is_converted_says_how():
    converted = set()
    for reading in (probe.read() for probe in all_probes()):
        for setting in reading.settings:
            key = setting.schema in TABLES and schema(setting.schema).get(setting.schema_key)
            if not key or not setting.stated or is_indirect(key) or type(setting.value) not in (int, float):
                continue
            for name in meaning(key):
                value = reading.plan.get(name)
                # Schedulers differ by a step or two in where they count from.
                slack = 2 * name.startswith(("schedule.warmup_end", "schedule.decay_"))
                if type(value) in (int, float) and abs(value - setting.value) > slack:
                    converted.add((key, name))
    assert "fp16.initial_scale_power" in {key.name for key, _ in converted}
    assert [key.name for key, name in converted if not qualifier(key.name, key, name)] == []


def test_a_counterpart_says_where_it_holds():
    assert (
        "pipeline"
        in cfgx.explain("--micro-batch-size").matches[0].data["qualifiers"]["colossalai-gpc"]["BATCH_SIZE"]
    )
    section = dict(cfgx.explain("zero_optimization.offload_optimizer").matches[0].facts)
    assert "offload_optimizer.device" in section["Counterparts under"][0]


@pytest.mark.parametrize(
    ("name", "dialect", "hint"),
    [
        ("NUM_MICRO_BATCHS", None, "Did you mean NUM_MICRO_BATCHES"),
        ("--clip-gard", None, "Did you mean --clip-grad"),
        ("zero_optimisation.stage", None, "Did you mean zero_optimization.stage"),
        ("batch-not-divisable", None, "Did you mean batch-not-divisible"),
        ("--clip-grad", "deepspeed", "It is a key of megatron"),
        ("", None, "Give a key"),
        ("\0" + "q." * 5000, None, "Give a key"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_miss_says_what_to_try(name, dialect, hint):
    with pytest.raises(cfgx.CfgxError) as raised:
        cfgx.explain(name, dialect)
    assert raised.value.finding.hint.startswith(hint)


@pytest.mark.parametrize(
    ("words", "status", "printed"),
    [
        (["--clip-grad"], 0, "gradient_clipping"),
        (["--clip-grad=1.0"], 0, "gradient_clipping"),
        (["--clip-grad", "1.0", "--from", "megatron"], 0, "gradient_clipping"),
        (["--", "--debug"], 0, "huggingface"),
        (["lr"], 0, "more; name one"),
        (["batch-not-divisible"], 0, '-  "train_batch_size": 100'),
        (["--clip-gard"], 2, "Did you mean --clip-grad"),
        (["deepspeed", "stage"], 2, "--from DIALECT"),
    ],
)
def test_the_command(words, status, printed, capsys):
    assert run(["explain", *words]) == status
    assert printed in capsys.readouterr()[bool(status)]


def test_the_command_prints_the_api_result_as_json(capsys):
    assert run(["explain", "--clip-grad", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == cfgx.explain("--clip-grad").to_json()


def test_convert_loads_no_descriptions(tmp_path):
    (tmp_path / "ds.json").write_text('{"train_batch_size": 8, "train_micro_batch_size_per_gpu": 1}')
    code = (
        "import sys; from cfgx.cli.running import run;"
        "run(['convert', 'deepspeed->megatron', 'ds.json', '--world-size', '8', '--no-verify']);"
        "assert not {'cfgx.schemas.descriptions', 'cfgx.reference'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "cfgx-out" / "megatron").is_dir()
