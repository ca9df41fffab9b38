"""The table of optimizers agrees with the key tables, which are extracted from the frameworks."""

import pytest

from cfgx.frameworks.optimizers import (
    CLASSES,
    is_elementwise,
    is_named_like_whole_tensor_optimizer,
    optimizer_class,
)
from cfgx.schemas.keys import schema


@pytest.mark.parametrize("name", CLASSES, ids=".".join)
def test_each_class_has_its_arguments_in_a_key_table(name):
    row = CLASSES[name]
    arguments = [key.dest for key in row.arguments()]
    assert arguments[0] in ("params", "model_params")
    assert {"lr", "weight_decay", *dict(row.own_defaults)} <= set(arguments)
    assert isinstance(row.decoupled, bool) or row.decoupled[0] in arguments
    assert row.ignores_unknown_keywords == ("free-form" in schema(row.table)[row.owner].marks)


def test_a_class_overrides_the_defaults_that_it_borrows():
    defaults = {key.dest: key.default for key in optimizer_class("transformers.AdamW").arguments()}
    assert (defaults["lr"], defaults["eps"], defaults["weight_decay"]) == (1e-3, 1e-6, 0.0)


@pytest.mark.parametrize(
    ("name", "elementwise", "whole_tensor"),
    [
        ("torch.optim.AdamW", True, False),
        ("torch.optim.Adamax", True, False),
        ("deepspeed.ops.lion.FusedLion", True, False),
        ("apex.optimizers.FusedLAMB", False, True),
        ("torch.optim.Adafactor", False, True),
        ("galore_torch.GaLoreAdamW", False, True),
        ("torch.optim.SparseAdam", False, False),
        ("mine.SGD", False, False),
    ],
)
def test_a_class_is_elementwise_or_needs_whole_tensors_or_is_not_known(name, elementwise, whole_tensor):
    assert is_elementwise(optimizer_class(name).algorithm) == elementwise
    assert is_named_like_whole_tensor_optimizer(name) == whole_tensor
