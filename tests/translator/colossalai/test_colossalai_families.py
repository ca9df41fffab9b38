"""Each model family under each layout, on both ColossalAI targets."""

import pytest

import cfgx
from cfgx.schemas.plan_keys import NEUTRAL
from cfgx.translator.ledger import build_ledger
from cfgx.translator.round_trip import read_back, unexplained
from tests.conversions.running import GENERATED, pair, reasons
from tests.translator.colossalai.families import launch_script, written

BOOSTER, GPC = "colossalai", "colossalai-gpc"
# The source's kinds of parallelism, and those that stay under a Booster and under the legacy engine.
CELLS = [
    ("gpt2", "sequence+pipeline", "tensor sequence pipeline", "tensor pipeline"),
    ("gpt2", "context", "", ""),
    ("llama", "sequence+pipeline", "tensor sequence pipeline", "tensor pipeline"),
    ("llama", "context", "context", ""),
    ("mistral", "sequence+pipeline", "tensor pipeline", "tensor pipeline"),
    ("mistral", "context", "", ""),
    ("qwen2", "sequence", "tensor sequence", "tensor"),
    ("qwen2", "sequence+pipeline", "tensor pipeline", "tensor pipeline"),
    ("qwen2", "tensor+context", "tensor", "tensor"),
    ("qwen3", "sequence+pipeline", "", "tensor pipeline"),
    ("mixtral", "sequence+expert", "tensor expert", ""),
    ("mixtral", "pipeline", "pipeline", "pipeline"),
    ("balanced-mixtral", "pipeline+expert", "expert", ""),
    ("qwen3_moe", "expert", "", ""),
    ("deepseek_v3", "pipeline+expert", "", "pipeline"),
    ("gpt_neox", "tensor+pipeline", "", "tensor pipeline"),
    ("bert", "tensor+pipeline", "", "tensor"),
]
KINDS = ("tensor", "sequence", "pipeline", "context", "expert")


def kinds(plan):
    return {kind for kind in KINDS if plan.get(f"parallel.{kind}") != NEUTRAL[f"parallel.{kind}"]}


@pytest.mark.parametrize("target", [BOOSTER, GPC])
@pytest.mark.parametrize(("family", "layouts", "by_booster", "by_engine"), CELLS)
def test_a_lacking_layout_becomes_data_parallelism(target, family, layouts, by_booster, by_engine):
    output = written(target, family, layouts, flags="--fp16", ranks=8)
    back = read_back(output, "out")
    assert kinds(back.plan) == set((by_booster if target == BOOSTER else by_engine).split())
    assert (back.plan.batch.global_, back.plan.parallel.world) == (16, 8)
    assert unexplained(output, back) == []
    assert [row.setting for row in build_ledger(output) if row.fate == "changed"] == []
    if kinds(back.plan) != kinds(output.reading.plan):
        assert "layout-fallback" in [finding.code for finding in output.findings]


@pytest.mark.parametrize(
    ("target", "family", "layouts", "flags", "stage"),
    [
        (BOOSTER, "qwen3", "tensor", "--bf16", 3),
        (BOOSTER, "qwen3", "tensor", "", 2),
        (BOOSTER, "qwen3", "data", "--bf16", 0),
        (BOOSTER, "balanced-mixtral", "tensor+pipeline", "--bf16 --sequence-parallel", 1),
        (GPC, "bert", "pipeline", "--bf16", 3),
        (GPC, "bert", "pipeline", "", 0),
    ],
)
def test_weights_that_were_split_are_sharded(target, family, layouts, flags, stage):
    assert read_back(written(target, family, layouts, flags=flags), "out").plan.sharding.stage == stage


def test_a_release_without_the_policy_falls_back():
    assert "tp_size=TENSOR" not in written("colossalai@0.3.6", "qwen2", "tensor").files["train_setup.py"]


@pytest.fixture
def verify(smoke, tmp_path):
    """Megatron against the written folder, less the line `without` of its module."""

    def run(target, family, layouts, without=""):
        (tmp_path / "run.sh").write_text(launch_script(family, layouts, flags="", ranks=2))
        source, output = pair(
            cfgx.convert(tmp_path / "run.sh", target, output=tmp_path / "out", verify=False)
        )
        module = tmp_path / "out" / "train_setup.py"
        assert without in module.read_text()
        module.write_text(module.read_text().replace(without, ""))
        return smoke.verify(source, output, GENERATED)

    return run


@pytest.mark.frameworks
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("target", "family", "layouts"),
    [
        (BOOSTER, "gpt2", "tensor"),
        (BOOSTER, "llama", "sequence"),
        (BOOSTER, "mistral", "pipeline"),
        (BOOSTER, "bert", "pipeline"),
        (GPC, "gpt2", "tensor"),
        (GPC, "qwen3", "pipeline"),
    ],
)
def test_the_own_model_trains_as_on_megatron(verify, target, family, layouts):
    verdict = verify(target, family, layouts)
    assert (verdict.status, reasons(verdict), verdict.covered["model"]) == ("passed", [], "compared")


@pytest.mark.frameworks
@pytest.mark.thorough
def test_attention_dropout_that_colossalai_drops_fails_the_run(verify):
    verdict = verify(BOOSTER, "llama", "sequence", without="    restore_attention_dropout(model)\n")
    assert verdict.status == "failed"
    assert "model.attention_dropout" in " ".join(reasons(verdict))
