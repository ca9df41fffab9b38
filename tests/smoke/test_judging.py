"""The choice of a miniature and the verdict on traces, neither of which needs a framework."""

import json
import math
from pathlib import Path

import pytest

import cfgx
from cfgx.api.verifying import suspects
from cfgx.runtime.drivers import layout
from cfgx.runtime.drivers.protocol import Facts, Observed, Result, Step, pack, schedule_points
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.smoke import traces
from cfgx.smoke.judging import Side, judge
from cfgx.smoke.options import SmokeOptions, prepared
from cfgx.smoke.report import render_html
from cfgx.smoke.results import Verification, not_run


def full(rates, **facts):
    facts = Facts(**{"global_batch": 64, "data": 8, **facts})
    return Result(facts=facts, horizon=len(rates), packed_rates=pack(rates, "d"))


def side(
    name, *, loss=5.0, norm=3.0, change=1e-3, steps=6, ranks=8, observed=None, rates=(1e-3,) * 10, **facts
):
    """`norm` is that of the job's own precision."""
    checked = full(rates, **facts)
    changes = {f"weight{index}": pack([change] * 32) for index in range(traces.STAND_IN_TENSORS)}
    runs = []
    for mini in layout.precisions(checked.facts, layout.fit(checked.facts, layout.Shared(), ranks)):
        step = Step([1], rates[0], loss, norm if mini.dtype == checked.facts.dtype else 3.0, changes)
        runs.append((mini, Result(steps=[step] * steps, observed=observed or Observed())))
    return Side(name, {}, checked, runs)


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ({}, "passed"),
        ({"loss": 5.001}, "failed"),
        ({"loss": math.nan}, "failed"),
        ({"change": math.nan}, "failed"),
        ({"change": 0.0}, "failed"),
        ({"change": 1.01e-3}, "failed"),
        ({"steps": 5}, "failed"),
        ({"global_batch": None}, "partial"),
        ({"dtype": "bf16"}, "failed"),
        ({"stage": 2, "observed": Observed(stage=2)}, "passed"),
        ({"stage": 2, "observed": Observed(stage=1)}, "failed"),
        ({"stage": 2}, "partial"),
        ({"offload_optimizer": "cpu", "observed": Observed(offload_optimizer=False)}, "failed"),
        ({"recompute": "full", "observed": Observed(recompute="selective")}, "failed"),
        ({"tensor": 4, "ranks": 1}, "partial"),
    ],
)
def test_verdict(target, status):
    verdict = judge(side("source"), side("target", **target))
    assert verdict.status == status
    assert json.dumps(verdict.to_json(), allow_nan=False)
    assert f">{status}<" in render_html(verdict)


@pytest.mark.parametrize(
    ("allow", "status"),
    [("optimizer.params.bias_correction", "passed"), ("optimizer", "passed"), ("optimizer.eps", "failed")],
)
def test_only_an_allowance_that_could_explain_other_updates_excuses_them(allow, status):
    assert judge(side("source"), side("target", change=2e-3), [allow]).status == status


@pytest.mark.parametrize(
    ("facts", "ranks", "expected", "lost"),
    [
        (Facts(data=64), 8, (2, 1, 1), []),
        (Facts(data=1, stage=1), 8, (1, 1, 1), []),
        (Facts(data=4, tensor=8, pipeline=4), 8, (1, 2, 2), []),
        (Facts(data=4, tensor=8, pipeline=4, stage=1), 8, (2, 2, 2), []),
        (Facts(data=4, tensor=8, pipeline=4, stage=1), 2, (1, 2, 1), ["data", "pipeline"]),
        (Facts(data=4, tensor=2), 1, (1, 1, 1), ["data", "tensor"]),
    ],
)
def test_layout(facts, ranks, expected, lost):
    mini = layout.fit(facts, layout.Shared(), ranks)
    assert ((mini.data, mini.tensor, mini.pipeline), mini.global_batch) == (expected, 8)
    assert layout.lost(facts, mini) == lost


@pytest.mark.parametrize(
    ("rates", "first_step", "steps"),
    [
        ([min(1, step / 100) for step in range(500)], 98, 6),
        ([1.0] * 500, 1, 6),
        ([1.0] * 300 + [0.5] * 200, 296, 6),
        ([0.0, 0.5, 1.0, 0.5], 1, 4),
    ],
)
def test_the_miniature_starts_where_the_rate_is_high_and_changing(rates, first_step, steps):
    shared = layout.share([full(rates)])
    assert (shared.first_step, shared.steps) == (first_step, steps)


def test_a_first_update_is_blamed_on_decay_before_clipping():
    source = side("source", clip_norm=1.0, weight_decay=0.1, decoupled=True)
    target = side("target", clip_norm=0.0, weight_decay=0.1, decoupled=False, change=2e-3)
    assert judge(source, target).differences[-1].setting == "optimizer.decay_mode"


def test_the_report_is_self_contained_and_escapes_users_text():
    verdict = judge(side("source"), side("target", loss=6.0))
    verdict.notes.append("<b>note</b>")
    page = render_html(verdict, "a<i>.sh", "b&c.json")
    assert (page.count("<svg"), page.count("<polyline")) == (3, 6)
    assert all(text in page for text in ("a&lt;i&gt;.sh", "b&amp;c.json", "&lt;b&gt;note"))
    assert not any(text in page for text in ("<script", "http", "src="))
    assert "<svg" not in render_html(not_run("nothing is installed"))


WARM_UP = (5e-4, *[1e-3] * 9)
BF16 = {"dtype": "bf16"}


def decay(matrix, bias):
    return {"observed": Observed(decay={"matrix": matrix, "bias": bias})}


@pytest.mark.parametrize(
    ("allow", "source", "named", "besides"),
    [
        ("batch", {}, {"global_batch": 32}, {"norm": 1.5}),
        ("schedule.warmup", {}, {"rates": WARM_UP, "change": 5e-4}, {"norm": 1.5}),
        ("schedule.warmup", BF16, BF16 | {"rates": WARM_UP, "change": 5e-4}, {"norm": 1.5}),
        ("schedule.warmup", {}, {"rates": WARM_UP}, {"rates": (5e-4, *[2e-3] * 9)}),
        ("precision.dtype", BF16, {"dtype": "fp16"}, {"norm": 1.5}),
        ("optimizer.weight_decay", decay(0.1, 0.0), decay(0.2, 0.0), decay(0.2, 0.2)),
    ],
)
def test_an_allowance_excuses_what_it_names_and_no_more(allow, source, named, besides):
    targets = side("target", **named), side("target", **named | besides)
    assert [judge(side("source", **source), each, [allow]).status for each in targets] == ["passed", "failed"]


def test_allowed_16_bit_weights_may_part_the_16_bit_runs():
    sides = side("source", **BF16), side("target", norm=2.0, **BF16)
    assert judge(*sides, ["precision.weights"]).status == "passed"


def test_what_was_left_out_of_a_passed_run_is_said_first():
    source = side("source")
    source.full.facts.steps = 10
    source.runs[0][1].notes += ["a kernel was stood in for", f"{LEFT_OUT}sequence parallelism"]
    verdict = judge(source, side("target"))
    assert (verdict.status, verdict.to_json()["left_out"]) == ("passed", ["source: sequence parallelism"])
    assert verdict.notes[0] == "source: left out: sequence parallelism"
    assert "Not checked" in render_html(verdict)


def long_run(name, steps, rate=lambda step: 1e-3, stated=True):
    made = side(name)
    made.full.facts.steps, made.full.horizon = steps if stated else None, steps
    made.full.packed_rates = pack(map(rate, schedule_points(steps)), "d")
    return made


def test_one_wrong_step_late_in_a_long_run_is_found():
    target = long_run("target", 600_000, lambda step: 1e-3 * (step != 555_557))
    assert judge(long_run("source", 600_000), target).first_difference.step == 555_557


def test_a_schedule_that_was_not_compared_whole_does_not_pass():
    assert judge(long_run("source", 10**8), long_run("target", 10**8)).status == "partial"
    assert judge(long_run("source", 10, stated=False), long_run("target", 50)).status == "partial"


def test_a_sampled_schedule_is_compared_with_a_whole_one_at_the_same_steps():
    sides = (
        long_run(name, steps, lambda step: 1 / step**0.1) for name, steps in (("a", 300_000), ("b", 10**8))
    )
    assert [each.setting for each in judge(*sides).differences] == ["run.steps"]


def test_a_stand_in_is_not_compared_with_the_real_thing():
    verdict = judge(side("source"), side("target", unknown=["optimizer"], change=2e-3))
    assert (verdict.status, verdict.first_difference) == ("partial", None)


def test_a_blamed_setting_is_named_as_each_job_writes_it():
    story = Path(__file__).parents[2] / "examples/stories/1-megatron-to-gpc"
    verdict = judge(side("source", clip_norm=1.0), side("target", global_batch=8, clip_norm=0.0))
    assert suspects(verdict, cfgx.show(story / "megatron.sh"), cfgx.show(story / "hand_port.py")) == [
        "batch.global: --global-batch-size (megatron.sh:8) against "
        "BATCH_SIZE (hand_port.py:6) and gradient_accumulation (not set)",
        "optimizer.clip_norm: --clip-grad (not set) against clip_grad_norm (not set)",
    ]


def test_python_that_may_not_run_never_reaches_a_driver():
    job = {"module": "train_setup.py"}
    source, target = prepared(job, job, SmokeOptions(target_is_generated=True))
    assert (source["module"], source["withheld"], target["module"]) == (None, ["module"], "train_setup.py")


def test_a_sentence_that_says_what_is_left_out_stays_whole():
    sentence = "source: amp is left out: the installed DeepSpeed no longer has it"
    verdict = Verification(notes=[sentence, f"target: {LEFT_OUT}fp8", f"{LEFT_OUT}two steps", "another"])
    assert verdict.left_out == [sentence, "target: fp8", "two steps"]
