"""`settings.translate` runs in users' scripts, without cfgx. It must read a config as the translator does."""

import json
import random
import runpy
import sys
from types import SimpleNamespace

import pytest

import cfgx
from cfgx.codemods.deepspeed_to_colossalai.configs import release_options
from cfgx.codemods.deepspeed_to_colossalai.settings import parse_config, translate
from cfgx.codemods.shared.schedulers import SCHEDULES
from cfgx.frameworks import deepspeed
from cfgx.frameworks.booster_plugins import data_parallel_plugin
from cfgx.frameworks.optimizers import is_elementwise, optimizer_class
from cfgx.schemas import releases
from cfgx.schemas.keys import schema

WORLD = 4
BOUNDARIES = (
    deepspeed.SCHEDULER_SETS_FIRST_RATE.since,
    deepspeed.WARMUP_PEAK_IS_OPTIMIZER_RATE.since,
    deepspeed.COSINE_STOPS_AT_END.since,
    deepspeed.CLIPS_BY_DEFAULT.since,
    deepspeed.HUGE_INITIAL_LOSS_SCALE.until,
)
KNOWN = releases.known("deepspeed")
RELEASES = sorted(
    {KNOWN[KNOWN.index(each) + step] for each in BOUNDARIES for step in (-1, 0, 1)} | {KNOWN[-1]}
)


def some(pick, **choices):
    return {key: pick.choice(values) for key, values in choices.items() if pick.random() < 0.6}


def random_config(pick, release):
    micro, accumulation = pick.choice([1, 4]), pick.choice([1, 3])
    batch = {
        "train_micro_batch_size_per_gpu": micro,
        "gradient_accumulation_steps": accumulation,
        "train_batch_size": micro * accumulation * WORLD,
    }
    names = list(batch)
    stated = pick.choice([names, names[:1], names[:2], names[1:], names[2:], names[::2]])
    scaling = some(
        pick,
        loss_scale=[0, 128],
        initial_scale_power=[12],
        loss_scale_window=[50],
        hysteresis=[1],
        min_loss_scale=[4],
    )
    precision = pick.choice([{}, {"bf16": {"enabled": True}}, {"fp16": {"enabled": True, **scaling}}])
    stage = pick.choice([0, 1, 2, 3, 3])
    offloads = some(pick, offload_optimizer=[{"device": "cpu"}, {"device": "none"}])
    offloads |= some(pick, offload_param=[{"device": "cpu"}, {"device": "none"}])
    adam = some(pick, betas=[[0.8, 0.95]], eps=[1e-6], weight_decay=[0.1], torch_adam=[True, False])
    kind, params = pick.choice(
        [
            ("Adam", adam | some(pick, adam_w_mode=[True, False])),
            ("AdamW", adam),
            ("SGD", some(pick, momentum=[0.9], weight_decay=[0.1])),
            (pick.choice(["Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "RMSprop", "Lamb"]), {}),
        ]
    )
    warm = {"warmup_num_steps": pick.choice([1, 5]), **some(pick, warmup_type=["log", "linear"])}
    bounds = some(pick, warmup_min_lr=[1e-5], warmup_max_lr=[2e-3])
    schedulers = [
        {"type": "WarmupLR", "params": warm | bounds},
        {"type": "WarmupDecayLR", "params": warm | bounds | {"total_num_steps": 12}},
        {"type": "LRRangeTest", "params": {"lr_range_test_min_lr": 1e-4, "lr_range_test_step_size": 3}},
    ]
    if releases.at_least(
        "deepspeed", release, deepspeed.IMPORTABLES["runtime.lr_schedules.WarmupCosineLR"].first
    ):
        ratios = some(pick, warmup_min_ratio=[0.1], cos_min_ratio=[0.2])
        schedulers.append({"type": "WarmupCosineLR", "params": warm | ratios | {"total_num_steps": 12}})
    return {
        **{name: batch[name] for name in stated},
        **precision,
        **some(pick, gradient_clipping=[0, 0.5]),
        "zero_optimization": {"stage": stage, **offloads},
        "zero_allow_untested_optimizer": True,
        "optimizer": {"type": kind, "params": {"lr": 3e-4, **params}},
        "scheduler": pick.choice(schedulers),
    }


@pytest.fixture(scope="module")
def schedules():
    """The template's functions, on a torch whose LambdaLR is just the rate at each step."""

    def lambda_lr(optimizer, factors, last_epoch=-1):
        group, factor = optimizer.param_groups[0], factors if callable(factors) else factors[0]
        return lambda step: group.get("initial_lr", group["lr"]) * factor(step)

    torch = SimpleNamespace(optim=SimpleNamespace(lr_scheduler=SimpleNamespace(LambdaLR=lambda_lr)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        return runpy.run_path(str(SCHEDULES))


@pytest.mark.parametrize("release", RELEASES)
def test_the_copied_translation_agrees_with_the_plan(tmp_path, schedules, release):
    for seed in range(30):
        config = random_config(random.Random(f"{release} {seed}"), release)
        print(config)  # pytest shows it if an assertion fails
        (tmp_path / "ds.json").write_text(json.dumps(config))
        plan = cfgx.show(tmp_path / "ds.json", dialect=f"deepspeed@{release}", world_size=WORLD).plan
        settings = translate(config, gemini=True, **release_options(release))
        check_batch(settings["batch"], plan.batch)
        check_precision(settings["plugin"]["params"], plan.precision)
        assert settings["plugin"]["params"]["max_norm"] == plan.optimizer.clip_norm
        assert settings["zero_stage"] == plan.sharding.stage
        check_plugin(settings["plugin"], plan)
        check_optimizer(settings["optimizer"], plan.optimizer)
        optimizer = SimpleNamespace(param_groups=[{"lr": config["optimizer"]["params"]["lr"]}])
        rate = schedules[settings["scheduler"]["type"]](optimizer, **settings["scheduler"]["params"])
        expected = [plan.schedule.rate(step, plan.optimizer.lr) for step in range(20)]
        assert list(map(rate, range(20))) == pytest.approx(expected, abs=1e-15)


def check_batch(given, batch):
    """Two of the three are enough, and the script works out the last from its world size."""
    wanted = {"micro": batch.micro, "accumulation": batch.accumulation, "global": batch.global_}
    stated = {name: value for name, value in given.items() if value is not None}
    assert len(stated) >= 2 and stated.items() <= wanted.items()


def check_precision(params, precision):
    assert params["precision"] == precision.dtype
    if precision.dtype != "fp16":
        return
    assert params["initial_scale"] == precision.loss_scale
    assert ("max_scale" not in params) == precision.dynamic_scale
    if precision.dynamic_scale:
        names = {"growth_interval": "scale_window", "hysteresis": "hysteresis", "min_scale": "min_scale"}
        for theirs, ours in names.items():
            default = schema("colossalai")[f"LowLevelZeroPlugin.{theirs}"].default
            assert params.get(theirs, default) == getattr(precision, ours)


def check_plugin(plugin, plan):
    params, offload = plugin["params"], plan.offload
    offloads = (offload.optimizer, offload.parameters) != ("none", "none")
    half, is_adam = plan.precision.dtype != "fp32", plan.optimizer.name == "adam"
    chosen = data_parallel_plugin(plan.sharding.stage, half, offload.optimizer != "none", is_adam)
    assert plugin["type"] == chosen
    if plugin["type"] == "GeminiPlugin":
        assert params.get("offload_optim_frac", 0) == offloads
        assert params.get("offload_param_frac", 0) == (offload.parameters != "none")
    elif plugin["type"] == "LowLevelZeroPlugin":
        assert params["stage"] == min(plan.sharding.stage, 2)
        assert params.get("cpu_offload", False) == (offload.optimizer != "none")


def check_optimizer(section, wanted):
    assert ("refused" not in section) == is_elementwise(wanted.name)
    if "refused" in section:
        return
    package = "colossalai" if section["type"] == "HybridAdam" else "torch.optim"
    built = optimizer_class(f"{package}.{section['type']}")
    defaults = {key.dest: key.default for key in built.arguments()}
    assert section["params"].keys() <= defaults.keys()
    values = defaults | section["params"]
    assert (built.algorithm, values["weight_decay"]) == (wanted.name, wanted.weight_decay)
    assert values.get("betas", (None, None)) == (wanted.beta1, wanted.beta2)
    assert values.get("momentum") == wanted.momentum
    if wanted.name == "adam":
        decoupled = built.decoupled if isinstance(built.decoupled, bool) else values[built.decoupled[0]]
        assert (decoupled, values["eps"]) == (wanted.decay_mode == "decoupled", wanted.eps)


def test_comments_and_trailing_commas_are_skipped_outside_strings():
    text = '{ # one\n "a": "s3://b#c,]\\"", /* "two\n */ "d": [1,], // "three"\n}'
    assert parse_config(text) == {"a": 's3://b#c,]"', "d": [1]}
