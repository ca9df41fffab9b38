import re
from pathlib import Path
from typing import get_args

import pytest

from cfgx.base.findings import CfgxError
from cfgx.schemas import keys, releases
from cfgx.schemas.keys import schema


@pytest.mark.parametrize("name", keys.NAMES)
def test_every_key_is_classified_once(name):
    lines = Path(keys.DATA, f"{name}.labels.tsv").read_text().splitlines()[1:]
    assert sorted(line.split("\t")[0] for line in lines) == [key.name for key in schema(name)]


@pytest.mark.parametrize("name", keys.NAMES)
def test_every_row_is_well_formed(name):
    table = schema(name)
    types = {"bool", "int", "float", "str", "list", "dict", "section", "callable", "any"}
    for key in table:
        assert key.affects in get_args(keys.Affects), key
        assert key.topic in get_args(keys.Topic), key
        assert set(key.marks) <= set(get_args(keys.Mark)), key
        assert set(key.type.split("|")) <= types, key
        assert key.replaced_by is None or key.replaced_by in table, key
        assert all(table[spelling] is key for spelling in key.spellings), key
        assert key.at(key.since).exists_in(key.since), key
        assert not re.search(r" at 0x|/(home|tmp|usr)/", str(key.default)), key


@pytest.mark.parametrize("name", keys.NAMES)
def test_what_decides_the_updates_is_never_left_to_the_user(name):
    deciding = ("batch", "length", "schedule", "loss")
    for key in schema(name):
        assert key.topic not in deciding or key.affects == "training", key
        assert key.topic not in ("optimizer", "precision") or key.affects != "neither", key


# Counted on each release's real parser.
@pytest.mark.parametrize(
    ("release", "count"), [("v1.0", 66), ("v2.0", 102), ("v2.5", 135), ("v2.6", 137), (None, 959)]
)
def test_the_number_of_megatron_flags(release, count):
    flags = [key.at(release) for key in schema("megatron") if key.exists_in(release)]
    assert sum("entry-point" not in key.marks for key in flags) == count


@pytest.mark.parametrize(
    ("name", "spelling", "release", "default"),
    [
        ("megatron", "--clip-grad", None, 1.0),
        ("megatron", "--warmup", "v1.0", 0.01),
        ("megatron", "--num-experts", "mds", (1,)),
        ("megatron", "--no-rope-fusion", None, True),
        ("deepspeed", "gradient_clipping", "0.19.2", 0),
        ("deepspeed", "gradient_clipping", "0.20.1", 1.0),
        ("deepspeed", "fp16.initial_scale_power", "0.7.7", 32),
        ("deepspeed", "fp16.initial_scale_power", "0.8.0", 16),
        ("deepspeed", "zero_optimization.offload_optimizer.pin_memory", "0.14.4", False),
        ("deepspeed", "zero_optimization.prefetch_bucket_size", None, 50_000_000),
        ("deepspeed", "scheduler.params.WarmupLR.warmup_max_lr", "0.17.1", 0.001),
        ("deepspeed", "optimizer.params.adamw.betas", None, (0.9, 0.999)),
        ("colossalai", "GeminiPlugin.placement_policy", "0.3.1", "cpu"),
        ("colossalai", "GeminiPlugin.placement_policy", "0.3.2", "static"),
        ("colossalai", "GeminiPlugin.initial_scale", "0.3.0", 2**32),
        ("colossalai-gpc", "cudnn_benchmark", "0.1.6", True),
        ("colossalai-gpc", "zero.optimizer_config.initial_scale", None, 2**32),
        ("torch", "torch.optim.adamw.AdamW.weight_decay", None, 0.01),
    ],
)
def test_defaults_follow_the_release(name, spelling, release, default):
    assert schema(name)[spelling].default_in(release) == default


@pytest.mark.parametrize(
    ("name", "spelling", "since", "until", "replaced_by"),
    [
        ("megatron", "--layernorm-epsilon", "1.0", "23.06", "--norm-epsilon"),
        ("megatron", "--use-custom-fsdp", "0.12.0", "0.13.0", "--use-megatron-fsdp"),
        ("megatron", "--train-tokens", "mds", "mds", None),
        ("megatron", "--yaml-cfg", "0.6.0", None, None),
        ("deepspeed", "amp", "0.3.0", "0.19.5", "torch_autocast"),
        ("deepspeed", "scheduler.params.WarmupCosineLR", "0.12.3", None, None),
        ("colossalai", "launch_from_torch.config", "0.0.2", "0.3.7", None),
        ("colossalai-gpc", "NUM_MICRO_BATCHES", "0.1.2", None, None),
    ],
)
def test_lifetimes(name, spelling, since, until, replaced_by):
    key = schema(name)[spelling]
    assert (key.since, key.until, key.replaced_by) == (since, until, replaced_by)


@pytest.mark.parametrize(
    ("name", "spelling", "affects", "topic"),
    [
        ("megatron", "--calculate-per-token-loss", "training", "loss"),
        ("megatron", "--decoupled-lr", "training", "optimizer"),
        ("megatron", "--fp8-format", "training", "precision"),
        ("megatron", "--swiglu", "training", "model"),
        ("megatron", "--attention-softmax-in-fp32", "speed", "precision"),
        ("megatron", "--moe-grouped-gemm", "speed", "moe"),
        ("megatron", "--save-interval", "neither", "checkpoint"),
        ("deepspeed", "zero_optimization.zero_quantized_gradients", "training", "precision"),
        ("deepspeed", "zero_optimization.overlap_comm", "speed", "communication"),
        ("colossalai", "GeminiPlugin.use_fp8", "training", "precision"),
    ],
)
def test_labels(name, spelling, affects, topic):
    assert (schema(name)[spelling].affects, schema(name)[spelling].topic) == (affects, topic)


def test_a_key_of_one_release_still_knows_the_others():
    assert schema("deepspeed")["gradient_clipping"].at("0.9.5").default_in(None) == 1.0


def test_a_spelling_has_releases_of_its_own():
    key = schema("deepspeed")["bfloat16"]
    assert key.exists_in("0.5.5", "bfloat16")
    assert not key.exists_in("0.5.5", "bf16")
    assert schema("deepspeed")["bfloat16.enabled"].name == "bf16.enabled"


@pytest.mark.parametrize(
    ("path", "release", "section", "marks"),
    [
        ("fp16.opt_level", "0.17.0", "fp16", ()),
        ("fp16.opt_level", "0.17.1", "fp16", ("strict",)),
        ("flops_profiler.colour", None, "flops_profiler", ()),
        ("optimizer.params.lr", None, "optimizer.params", ("free-form",)),
        ("elasticity.a.b", None, "elasticity", ("refused",)),
    ],
)
def test_what_becomes_of_an_unknown_key(path, release, section, marks):
    assert schema("deepspeed").get(path) is None
    enclosing = schema("deepspeed").enclosing(path).at(release)
    assert (enclosing.name, enclosing.marks) == (section, marks)


def test_arguments_are_in_the_order_of_their_release():
    def names(owner, release=None):
        return [key.dest for key in schema("colossalai").arguments(owner, release)]

    assert names("launch_from_torch") == ["backend", "seed", "verbose"]
    assert names("launch_from_torch", "0.3.7") == ["config", "backend", "seed", "verbose"]
    assert names("ZeroOptimizer")[:2] == ["optim", "module"]
    assert names("NoSuchPlugin") == []


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("megatron", "--micro-bach-size", "--micro-batch-size"),
        ("megatron", "--micro_batch_size", "--micro-batch-size"),
        ("megatron", "--tensor-parallel-size", "--tensor-model-parallel-size"),
        ("megatron", "--zzz", None),
        ("megatron", "x." * 100_000, None),
        ("megatron", "", None),
        ("deepspeed", "zero_optimisation", "zero_optimization"),
        ("deepspeed", "bfloat16.enabld", "bf16.enabled"),
        ("deepspeed", "stage", "zero_optimization.stage"),
        ("colossalai", "HybridAdam.adam_w_mode", "HybridAdam.adamw_mode"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_suggestions(name, typed, meant):
    assert typed not in schema(name)
    assert schema(name).suggest(typed) == meant


@pytest.mark.parametrize(
    ("framework", "pin", "release"),
    [
        ("megatron", "core_v0.12.0", "0.12.0"),
        ("megatron", "core_r0.12.3", "0.12.0"),
        ("megatron", "0.14.0rc7", "0.14.0"),
        ("megatron", "v2.6", "2.6"),
        ("megatron", "v3.0.2", "3.0"),
        ("megatron", "23.05", "23.04"),
        ("megatron", "0.3.0", "23.06"),
        ("megatron", "24.09-alpha.rc0", "0.9.0"),
        ("megatron", "MDS", "mds"),
        ("deepspeed", "0.14.4", "0.14.4"),
        ("deepspeed", "0.14", "0.14.0"),
        ("deepspeed", "0.9.5+abc123", "0.9.5"),
        ("deepspeed", "0.20.1", "0.19.5"),
        ("deepspeed", "0.1.0", "0.3.0"),
        ("deepspeed", None, "0.20.3"),
        ("colossalai-gpc", "0.1.11rc3", "0.1.10"),
        ("colossalai", "0.1.12+torch1.12cu11.3", "0.1.12"),
        ("colossalai", "9.9", "0.5.0"),
    ],
)
def test_a_pin_resolves_to_the_nearest_earlier_release(framework, pin, release):
    assert releases.resolve(framework, pin) == release


@pytest.mark.parametrize("name", keys.NAMES)
def test_known_releases_are_in_order(name):
    orders = [releases.order(name, release) for release in releases.known(name)]
    assert orders == sorted(set(orders))


def test_pins_compare_without_being_resolved():
    assert releases.at_least("deepspeed", "0.20.1", "0.20.0")
    assert releases.at_least("megatron", "0.4.0", "v2.6")
    assert releases.at_least("megatron", "mds", "23.04")
    assert not releases.at_least("megatron", "mds", "0.4.0")


@pytest.mark.parametrize(
    "pin", ["", "main", "mds", "1", "0.14.4.4.4", "9" * 5000 + ".1"], ids=lambda pin: pin[:12]
)
def test_a_pin_that_is_no_release_is_refused(pin):
    with pytest.raises(CfgxError) as raised:
        releases.resolve("deepspeed", pin)
    assert raised.value.finding.code == "bad-release"
