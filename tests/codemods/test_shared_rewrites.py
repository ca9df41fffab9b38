"""Optimizers and schedulers keep their meaning."""

import json
import shutil
from pathlib import Path

import pytest

from cfgx.codemods.engine.applying import apply
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared import optimizers, schedulers
from cfgx.codemods.shared.optimizers import DEEPSPEED_ADAM, DEEPSPEED_CPU_ADAM, HYBRID_ADAM, TORCH_ADAM

HEAD = """\
import torch
import deepspeed.ops.adam as ds
import deepspeed.runtime.lr_schedules as ds_lr
import colossalai.nn.optimizer as cai
import colossalai.nn.lr_scheduler as cai_lr
"""
PACKAGES = ("torch", "apex", "deepspeed", "colossalai", "transformers")


def rewritten(folder, text, targets):
    """The optimizers of `text` become `targets`, in order, and its schedulers plain PyTorch."""
    path = folder / "before.py"
    path.write_text(text)
    project = Project(str(folder), [str(path)])
    module = project.module(str(path))
    change = CodeChange(project, module.tree.body[-1])
    calls = optimizers.optimizer_calls(project.flow, module, *PACKAGES)
    for call, target in zip(calls, targets, strict=False):
        optimizers.rewrite_optimizer(change, call, lambda _, target=target: target)
    for call in schedulers.scheduler_calls(project.flow, module, *PACKAGES):
        schedulers.rewrite_scheduler(change, call)
    files, findings = apply(project, [change])
    return files[0].after.decode() if files else text, [finding.code for finding in findings]


OPTIMIZERS = [
    ("torch.optim.AdamW(p, lr=LR)", HYBRID_ADAM, "HybridAdam(p, lr=LR, weight_decay=0.01)"),
    (
        "torch.optim.Adam(p, LR, (0.8, 0.9), 1e-3, 0.1)",
        HYBRID_ADAM,
        "HybridAdam(p, LR, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1, adamw_mode=False)",
    ),
    (
        "ds.FusedAdam(params=p, weight_decay=0.1, adam_w_mode=False)",
        HYBRID_ADAM,
        "HybridAdam(model_params=p, weight_decay=0.1, adamw_mode=False)",
    ),
    ("ds.DeepSpeedCPUAdam(p, lr=LR)", TORCH_ADAM, "torch.optim.AdamW(p, lr=LR, weight_decay=0.0)"),
    (
        "cai.HybridAdam(p, weight_decay=0.1, adamw_mode=False)",
        TORCH_ADAM,
        "torch.optim.Adam(p, weight_decay=0.1)",
    ),
    (
        "cai.HybridAdam(p, weight_decay=0.1, adamw_mode=LR > 1)",
        DEEPSPEED_ADAM,
        "FusedAdam(p, weight_decay=0.1, adam_w_mode=LR > 1)",
    ),
    (
        "cai.HybridAdam(p, weight_decay=0.1, adam_w_mode=False)",
        DEEPSPEED_ADAM,
        "FusedAdam(p, weight_decay=0.1)",
    ),
    (
        "torch.optim.AdamW(p, foreach=True, **dict(lr=LR))",
        DEEPSPEED_CPU_ADAM,
        "DeepSpeedCPUAdam(p, **dict(lr=LR), weight_decay=0.01)",
    ),
]
SCHEDULERS = [
    "ds_lr.WarmupLR(o, warmup_num_steps=4)",
    "ds_lr.WarmupLR(o, [0.01, 0.0], [0.2, 0.1], 1, 'linear')",
    "ds_lr.WarmupDecayLR(o, 9, 0.01, 0.1, warmup_num_steps=3)",
    "ds_lr.WarmupCosineLR(o, 9, 0.1, 3, warmup_type='linear')",
    "ds_lr.LRRangeTest(o, 0.01, 3, lr_range_test_staircase=True)",
    "cai_lr.LinearWarmupLR(o, 12, 3)",
    "cai_lr.CosineAnnealingLR(o, total_steps=10, eta_min=0.01)",
    "cai_lr.CosineAnnealingWarmupLR(o, 12, warmup_steps=3, eta_min=0.01)",
    "cai_lr.CosineAnnealingWarmupLR(o, 12)",
    "cai_lr.FlatAnnealingLR(o, 12, 0.3)",
    "cai_lr.FlatAnnealingWarmupLR(o, 12, 2, 0.3)",
    "cai_lr.PolynomialLR(o, 10, power=2)",
    "cai_lr.PolynomialWarmupLR(o, 10, 3, 0.01, 2)",
    "cai_lr.MultiStepLR(o, 12, [2, 5])",
    "cai_lr.MultiStepWarmupLR(o, 12, 2, [1, 4, 7])",
    "cai_lr.StepLR(o, total_steps=12, gamma=0.5)",
    "cai_lr.ExponentialLR(o, 12, 0.9)",
    "cai_lr.OneCycleLR(o, 13, cycle_momentum=False)",
]


@pytest.mark.parametrize(("before", "target", "after"), OPTIMIZERS)
def test_an_optimizer_is_spelt_for_its_new_class(tmp_path, before, target, after):
    text, codes = rewritten(tmp_path, f"{HEAD}x = {before}\n", [target])
    assert (text.splitlines()[-1], codes) == (f"x = {after}", [])


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("torch.optim.AdamW(p, amsgrad=True)", "optimizer"),
        ("torch.optim.AdamW(p, **options)", "optimizer"),
        ("torch.optim.AdamW(*arguments)", "optimizer"),
        ("torch.optim.SGD(p, 0.1)", "optimizer"),
        ("transformers.AdamW(p)", "optimizer"),
        ("ds_lr.OneCycle(o, 0.1, 0.2, last_batch_iteration=3)", "scheduler"),
        ("ds_lr.WarmupLR(o, last_batch_iteration=step)", "scheduler"),
        ("mine.AdamW(p)", None),
        ("transformers.get_scheduler('linear', o, 1, 2)", None),
        ("torch.optim.lr_scheduler.CosineAnnealingLR(o, 5)", None),
    ],
)
def test_what_would_compute_something_else_is_left(tmp_path, code, rule):
    text, codes = rewritten(tmp_path, f"{HEAD}import mine, transformers\nx = {code}\n", [HYBRID_ADAM])
    assert (text.splitlines()[-1], codes) == (f"x = {code}", [rule] if rule else [])


@pytest.mark.frameworks
def test_the_real_classes_compute_the_same_before_and_after(tmp_path, harness):
    builds = [before for before, _, _ in OPTIMIZERS]
    builds += [code.replace("(o,", "(torch.optim.SGD(p, 0.1),") for code in SCHEDULERS]
    text = f"{HEAD}LR = 0.1\nBUILDS = [\n" + "".join(f"    lambda p: {code},\n" for code in builds) + "]\n"
    after, codes = rewritten(tmp_path, text, [target for _, target, _ in OPTIMIZERS])
    assert not codes and "_lr." not in after
    (tmp_path / "after.py").write_text(after)
    shutil.copy(Path(__file__).parent / "probes/same_numbers.py", tmp_path)
    harness.execute(tmp_path, ["same_numbers.py"], ["deepspeed", "colossalai"], world=1)
    traces = json.loads((tmp_path / "traces.json").read_text())
    pairs = zip(builds, traces["before"], traces["after"], strict=True)
    assert [code for code, old, new in pairs if new != pytest.approx(old, rel=1e-5, abs=1e-6)] == []
