"""What the rules' own examples do not show: releases, guards and degrees of certainty."""

import pytest

from cfgx.checks.rules.colossalai._examples import ACCUMULATING, PIPELINED, STEP, booster
from cfgx.schemas import colossalai_names
from tests.jobs import checked

DDP = booster("TorchDDPPlugin()")
OLD = "from colossalai.core import global_context\n"
NO_SYNC = "    with booster.no_sync(model, optimizer):\n        pass\n"


def old(text):
    return text.replace("torch()", "torch(config={})")


def severities(text, code, release="0.5.0", **files):
    dialect = f"colossalai@{release}" if release else "colossalai"
    findings = checked({"train.py": text, **files}, dialect=dialect, world_size=4)
    return [finding.severity[0] for finding in findings if finding.code == code]


CASES = {
    "missing-import": [
        (OLD + DDP, "0.5.0", "e"),
        (OLD + DDP, None, "w"),
        (OLD + DDP, "0.5.1", "w"),
        (OLD + DDP, "0.3.2", ""),
        (f"try:\n    {OLD}except ImportError:\n    pass\n{DDP}", "0.5.0", ""),
        (f"{DDP}if colossalai.__version__ < '0.3':\n    {OLD}", "0.5.0", ""),
        (f"def load():\n    {OLD}{DDP}load()\n", "0.5.0", "e"),
        (f"def load():\n    {OLD}{DDP}if wanted():\n    load()\n", "0.5.0", "w"),
        (f"def unused():\n    {OLD}{DDP}", "0.5.0", "w"),
        ("from colossalai.legacy.amp import AMP_TYPE\n" + DDP, "0.3.1", "e"),
        ("from colossalai.booster import GeminiPlugin\n" + DDP, "0.5.0", "e"),
        ("from colossalai.testing.comparison import assert_close\n" + DDP, "0.5.0", ""),
        ("from colossalai.nn.optimizer import *\nfrom colossalai import nn\n" + DDP, "0.5.0", ""),
        (DDP + "colossalai.get_default_parser()\n", "0.5.0", "e"),
    ],
    "launch-config": [
        (DDP, "0.3.7", "e"),
        (DDP, "0.3.8", ""),
        (old(DDP), "0.3.7", ""),
        (old(DDP), "0.3.8", "e"),
        (old(DDP), None, "w"),
        (DDP.replace("torch()", "torch({})"), "0.5.0", "w"),
        (DDP.replace("torch()", "torch(config='config.py')"), "0.3.5", "w"),
        (DDP.replace("torch()", "torch(**options)"), "0.3.7", ""),
    ],
    "unknown-argument": [
        (booster("LowLevelZeroPlugin(zero_stage=2)"), None, "e"),
        (booster("GeminiPlugin(search_range_mb=1)"), None, "w"),
        (booster("GeminiPlugin(enable_gradient_accumulation=True)"), "0.3.3", "e"),
        (booster("HybridParallelPlugin(tp_size=2)"), "0.5.0", "e"),
    ],
    "gemini-placement": [
        (booster('GeminiPlugin(placement_policy="cpu")'), "0.3.1", ""),
        (booster('GeminiPlugin(placement_policy="static")'), "0.3.1", "e"),
    ],
    "gemini-accumulation": [(booster("GeminiPlugin()", ACCUMULATING), "0.3.3", "w")],
    "gemini-optimizer": [
        (booster("GeminiPlugin()", STEP).replace("HybridAdam", "CPUAdam"), "0.5.0", "e"),
        (booster('GeminiPlugin(precision="bf16")', STEP).replace("HybridAdam", "CPUAdam"), "0.5.0", ""),
        (booster("GeminiPlugin()").replace("= HybridAdam", "= build_optimizer"), "0.5.0", ""),
    ],
    "booster-refuses": [
        (DDP.replace("=plugin", '=plugin, mixed_precision="bf16"'), "0.5.0", "e"),
        (booster("LowLevelZeroPlugin(stage=choose())"), "0.5.0", ""),
        (booster("LowLevelZeroPlugin(stage=3) if choose() else LowLevelZeroPlugin()"), "0.5.0", "w"),
    ],
    "pipeline-micro-batches": [
        (booster("HybridParallelPlugin(1, 2)", PIPELINED), "0.5.0", "e"),
        (booster("HybridParallelPlugin(1, 4, microbatch_size=2)", PIPELINED), "0.5.0", "e"),
        (booster("HybridParallelPlugin(1, 4, microbatch_size=2)", PIPELINED), "0.3.4", ""),
    ],
    "hybrid-zero-conflict": [
        (booster('HybridParallelPlugin(2, 1, precision="fp32", zero_stage=1)'), None, "e")
    ],
    "plugin-lacks-call": [
        (booster("GeminiPlugin()", "for step in range(8):\n  if step % 4 != 3:\n" + NO_SYNC), "0.5.0", "e"),
        (booster("GeminiPlugin()", "if plugin.support_no_sync():\n" + NO_SYNC), "0.5.0", ""),
    ],
    "plain-backward": [
        (booster(plugin, STEP.replace("booster.backward(loss, optimizer)", "loss.backward()")), None, found)
        for plugin, found in (("TorchDDPPlugin()", ""), ("GeminiPlugin()", "w"))
    ],
}


@pytest.mark.parametrize(
    ("code", "text", "release", "expected"),
    [pytest.param(code, *case, id=f"{code}-{n}") for code in CASES for n, case in enumerate(CASES[code])],
)
def test_a_script(code, text, release, expected):
    assert "".join(severities(text, code, release)) == expected


@pytest.mark.parametrize(("path", "severity"), [("train.py", "warning"), ("run.sh", "error")])
def test_a_refusal_is_certain_only_with_the_launch_line(path, severity):
    parser = "import argparse\nargs = argparse.ArgumentParser().parse_args()\n"
    files = {"train.py": parser + booster("LowLevelZeroPlugin(stage=3)"), "run.sh": "torchrun train.py\n"}
    findings = checked({path: files[path], **files})
    assert [finding.severity for finding in findings if finding.code == "booster-refuses"] == [severity]


@pytest.mark.parametrize(
    "value", ["None", "-1", "0", '"two"', "[2]", "2.5", "1e400", "True", "object()", "{}", "10**400"]
)
def test_an_odd_value_never_crashes_a_rule(value):
    names = {
        "HybridParallelPlugin": "tp_size pp_size sp_size precision zero_stage num_microbatches "
        "microbatch_size pp_style num_model_chunks num_layers_per_stage enable_sequence_parallelism",
        "GeminiPlugin": "placement_policy tp_size extra_dp_size max_norm min_scale offload_param_frac",
    }
    schedule = f"lr_scheduler.MultiStepWarmupLR(optimizer, {value}, {value}, {value})\n"
    for plugin, words in names.items():
        for name in words.split():
            usual = {"tp_size": 1, "pp_size": 2, "microbatch_size": 1} if "Hybrid" in plugin else {}
            arguments = ", ".join(f"{key}={each}" for key, each in (usual | {name: value}).items())
            assert severities(booster(f"{plugin}({arguments})", PIPELINED, schedule), "launch-config") == []


def test_a_moved_name_is_found_in_its_releases():
    assert colossalai_names.having("colossalai.amp.AMP_TYPE")[-1] == "0.3.2"
    assert colossalai_names.having("colossalai.legacy.amp.AMP_TYPE")[0] == "0.3.3"
    assert colossalai_names.homes("Booster", "0.5.0")[0] == "colossalai.booster"
