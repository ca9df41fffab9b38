"""A Megatron job, and the gpc.config that somebody ported it to by hand."""

import ast
from pathlib import Path

import pytest


@pytest.fixture
def story(examples):
    return examples / "stories" / "1-megatron-to-gpc"


def test_the_conversion(cfgx, story):
    assert cfgx("convert", "megatron->colossalai-gpc", story / "megatron.sh").status == 0
    tree = ast.parse(Path("cfgx-out/colossalai-gpc/config.py").read_text())
    names = {
        node.targets[0].id: ast.unparse(node.value) for node in tree.body if isinstance(node, ast.Assign)
    }
    assert (names["BATCH_SIZE"], names["clip_grad_norm"], names.get("gradient_accumulation")) == (
        "8",
        "1.0",
        None,
    )

    plan = cfgx("show", "cfgx-out/colossalai-gpc", "--format", "json").json["plan"]
    assert (plan["batch"]["global"], plan["parallel"]["world"], plan["run"]["steps"]) == (64, 8, 5000)
    assert (plan["optimizer"]["weight_decay"], plan["optimizer"]["decay_mode"]) == (0.01, "decoupled")
    assert plan["recompute"]["mode"] == "full"
    assert cfgx("diff", story / "megatron.sh", "cfgx-out/colossalai-gpc").status == 0


def test_the_hand_port_trains_something_else(cfgx, story):
    command = ("diff", story / "megatron.sh", story / "hand_port.py", "--world-size", 8)
    result = cfgx(*command, "--format", "json")
    found = {
        each["key"]: (each["left"], each["right"]) for each in result.json["differences"] if each["certain"]
    }
    assert (result.status, result.json["same_training"]) == (1, False)
    assert found["batch.global"] == (64, 8)
    assert found["optimizer.clip_norm"] == (1.0, 0)
    assert found["optimizer.decay_mode"] == ("decoupled", "coupled")
    assert found["run.steps"] == ("5000 steps", "10 epochs")
    assert any(
        "parallel.data" in each["message"] and "never read" in each["message"]
        for each in result.json["findings"]
    )
    assert "train differently" in cfgx(*command).out
