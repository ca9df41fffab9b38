"""The migrations from and to Megatron, on the real frameworks."""

import re
from pathlib import Path

import pytest

from cfgx import codemod
from cfgx.base.files import Files
from cfgx.codegen.python_file import PythonFile
from cfgx.codegen.versions import TODAY
from cfgx.codemods.megatron.names import TEMPLATES
from cfgx.job.job import Job
from cfgx.smoke.before_after.records import load_record
from tests.codemods.helpers import lay_out

pytestmark = pytest.mark.frameworks

LLAMA = (
    "--swiglu --ffn-hidden-size 64 --normalization RMSNorm --position-embedding-type rope "
    "--disable-bias-linear --untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0"
)
WITHOUT_KERNELS = (
    "--transformer-impl local --distributed-backend gloo --no-gradient-accumulation-fusion "
    "--no-persist-layer-norm --no-masked-softmax-fusion --no-bias-gelu-fusion --num-workers 0 "
    "--tokenizer-type NullTokenizer --vocab-size 64 --log-interval 1"
)
CURVES = """
import itertools, math, types
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from lr_schedules import SampleScheduler

styles = [(s, None) for s in ("constant", "linear", "cosine", "inverse-square-root")]
styles += [("WSD", s) for s in ("linear", "cosine", "exponential", "minus_sqrt")]
for (style, tail), warmup, growth in itertools.product(styles, (0, 20), ("linear", "cosine")):
    def build(cls):
        groups = [{"wd_mult": 0.5}, {"max_lr": 2.0, "min_lr": 0.3}]
        arguments = (0.05, 1.0, 0.1, warmup, 96, style, 0.1, 0.4, 60, growth, True, False, 40, tail)
        return cls(types.SimpleNamespace(param_groups=groups), *arguments)

    theirs, ours = build(OptimizerParamScheduler), build(SampleScheduler)
    for step in range(15):
        for old, new in zip(theirs.optimizer.param_groups, ours.optimizer.param_groups):
            assert all(math.isclose(old[k], new[k]) for k in ("lr", "weight_decay")), (style, step, old, new)
        if step == 5:
            ours = build(SampleScheduler)
            ours.load_state_dict(theirs.state_dict())
        theirs.step(8)
        ours.step(8)
"""
STAGES = """
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from pipeline_layers import as_layers

for kind, options in (("gpt2", {}), ("llama", {"intermediate_size": 16})):
    shape = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(kind, tie_word_embeddings=False, **shape, **options)
    model, tokens = AutoModelForCausalLM.from_config(config).eval(), torch.randint(32, (2, 8))
    torch.testing.assert_close(torch.nn.Sequential(*as_layers(model))(tokens), model(tokens).logits)
"""


@pytest.mark.parametrize("target", ["colossalai", "deepspeed"])
@pytest.mark.parametrize("project", ["core_loop", "torch_loop"])
def test_a_loop_trains_the_same(harness, project, target):
    new = harness.trains_the_same(f"megatron/{project}", f"megatron->{target}")
    assert not any(re.search("(from|import) megatron", path.read_text()) for path in new.glob("*.py"))


def pipeline_layers():
    file = PythonFile(TODAY.template("pipeline_layers"))
    file.choose(packed=False)
    file.define("as_layers")
    return file.text()


@pytest.mark.parametrize(
    ("name", "text", "script", "framework"),
    [
        ("lr_schedules.py", (TEMPLATES / "lr_schedules.py").read_text, CURVES, "megatron"),
        ("pipeline_layers.py", pipeline_layers, STAGES, "deepspeed"),
    ],
    ids=["curves", "stages"],
)
def test_a_template_computes_what_the_library_does(harness, tmp_path, name, text, script, framework):
    (tmp_path / name).write_text(text())
    lay_out(tmp_path, script)
    harness.execute(tmp_path, ["train.py"], [framework], world=1)


@pytest.mark.parametrize(
    ("target", "stages", "flags"),
    [("colossalai", "1", LLAMA), ("deepspeed", "2", "")],
    ids=["llama", "staged"],
)
def test_a_generated_train_script_trains(harness, target, stages, flags):
    folder = harness.copy("megatron/entry_point")
    (folder / "run.sh").write_text(f"{(folder / 'run.sh').read_text().rstrip()} {flags}\n")
    result = codemod(folder, "megatron", target, write=True, values={"STAGES": stages})
    assert {finding.code for finding in result.findings if finding.severity == "error"} == {"data-hook"}
    out = harness.execute(folder / f"{target}_jobs/run", ["train.py"], [target])
    record = load_record(out)
    assert record.moved > 0
    assert [rates[-1] for rates in record.rates] == pytest.approx([0, 0.005, 0.01, 0.005])
    assert "step 4/4 | loss 4." in (out / "log").read_text()


def test_a_generated_entry_point_trains_under_megatron(harness):
    folder = harness.copy("megatron/entry_point")
    codemod(folder, "megatron", "deepspeed", write=True)
    codemod(folder / "deepspeed_jobs/run", "deepspeed", "megatron", write=True)
    (script,) = folder.glob("deepspeed_jobs/run/megatron_jobs/*/launch.sh")
    (launch,) = Job(Files().read(str(script)), Files(), {"TOKENIZER_MODEL": "unused"}).launches
    argv = [
        Path(launch.script.shown).name,
        *(word.shown for word in launch.arguments),
        *WITHOUT_KERNELS.split(),
    ]
    out = harness.execute(script.parent, argv, ["megatron"])
    logged = re.findall(r"learning rate: (\S+) .* grad norm: (\S+)", (out / "log").read_text())
    assert [float(rate) for rate, _ in logged] == [0.005, 0.01, 0.005, 0]  # each is the next step's
    assert all(float(norm) > 0 for _, norm in logged)
