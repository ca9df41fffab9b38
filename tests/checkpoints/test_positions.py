"""Numbered optimizer states are matched to names only where one match alone fits."""

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.positions import job_groups, name_positions, named_states, spared_names
from cfgx.checkpoints.state import JobFacts
from cfgx.checkpoints.tensors import constant, zeros

LAYER = {"ln.weight": (4,), "ln.bias": (4,), "q.weight": (4, 4), "q.bias": (4,), "k.weight": (4, 4)}
MODEL = {"wte.weight": (9, 4), **{f"h.{n}.{name}": s for n in range(12) for name, s in LAYER.items()}}
STACK = {f"net.{n}.{kind}": s for n in range(12) for kind, s in (("weight", (4, 4)), ("bias", (4,)))}


def job(rule, *names):
    return JobFacts(plan={"optimizer.no_decay": rule, "optimizer.no_decay_names": list(names)})


def recovered(groups, shapes, facts=None, decays=(0.1, 0.0), idle=(), **options):
    """The groups as they are read back from their numbers and shapes."""
    names = [name for group in groups for name in group]
    saved = [
        {"params": [names.index(name) for name in group], "weight_decay": decay}
        for group, decay in zip(groups, decays, strict=False)
    ]
    held = {number: shapes[name] for number, name in enumerate(names) if name not in idle}
    spared = spared_names(shapes, facts or JobFacts())
    found = name_positions("optimizer.pt", saved, held, shapes, spared, **options)
    return [[found[number] for number in group["params"]] for group in saved]


@pytest.mark.parametrize("rule", ["none", "vectors"])
def test_shapes_alone_settle_the_usual_groups(rule):
    groups = job_groups(MODEL, job(rule))
    assert recovered(groups, MODEL) == groups
    assert recovered(groups[::-1], MODEL) == groups[::-1]


@pytest.mark.parametrize("decays", [(0.1, 0.0), (0.0, 0.0)])
def test_groups_by_name_need_the_job(decays):
    facts = job("names", "bias")
    groups = job_groups(MODEL, facts)
    assert recovered(groups, MODEL, facts, decays) == groups
    assert recovered(groups[::-1], MODEL, facts, decays[::-1]) == groups[::-1]
    with pytest.raises(CfgxError, match="fits both h"):
        recovered(groups, MODEL, None, decays)


def test_a_parameter_without_state_keeps_its_place():
    assert recovered([list(MODEL)], MODEL, idle=["h.3.q.weight"]) == [list(MODEL)]


def test_a_frozen_parameter_is_found_only_by_a_shape_of_its_own():
    assert recovered([list(MODEL)[1:]], MODEL) == [list(MODEL)[1:]]
    with pytest.raises(CfgxError, match="fits both"):
        recovered([[name for name in MODEL if name != "h.0.ln.weight"]], MODEL)


def test_groups_that_may_be_sorted_by_name_need_the_job():
    groups = job_groups(STACK, job("vectors"))
    assert recovered(groups, STACK, job("vectors")) == groups
    with pytest.raises(CfgxError, match=r"net\.2\.weight and net\.10\.weight"):
        recovered([sorted(group) for group in groups], STACK)


def test_another_order_is_refused():
    with pytest.raises(CfgxError, match="not in the order"):
        recovered([sorted(MODEL)], MODEL)


def test_without_the_order_only_numbered_modules_are_told_apart():
    groups = job_groups(STACK, job("vectors"))
    assert recovered(groups, dict(sorted(STACK.items())), is_ordered=False) == groups
    with pytest.raises(CfgxError, match="fits both"):
        recovered([list(MODEL)], dict(sorted(MODEL.items())), is_ordered=False)


def test_saved_names_are_used():
    groups = [{"params": [0, 1], "param_names": ["b", "a"]}]
    assert name_positions("f", groups, {0: (2,), 1: (2,)}, {"a": (2,), "b": (2,)}) == {0: "b", 1: "a"}


def test_a_state_of_another_model_is_named():
    with pytest.raises(CfgxError, match=r"state 0 has the shape \(3,\)"):
        name_positions("f", [{"params": [0]}], {0: (3,)}, {"a": (2,)})


def test_uneven_steps_are_reported_and_other_optimizers_refused():
    moments = dict.fromkeys(("exp_avg", "exp_avg_sq"), zeros((2,), "float32"))
    saved = {"state": {0: {"step": constant(3), **moments}, 1: {"step": 2, **moments}}}
    saved["param_groups"] = [{"params": [0, 1], "lr": 0.1}]
    found = named_states("f", saved, {"a": (2,), "b": (2,)})
    assert (found.optimizer, found.step, len(found.omissions)) == ("adam", 3, 1)
    saved["state"][0]["max_exp_avg_sq"] = moments["exp_avg"]
    with pytest.raises(CfgxError, match="max_exp_avg_sq"):
        named_states("f", saved, {"a": (2,), "b": (2,)})
