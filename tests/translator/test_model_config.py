"""The written config.json, as the real Transformers builds a model from it."""

import json
import subprocess

import pytest

from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import read

BASE = (
    "--num-layers 3 --hidden-size 48 --num-attention-heads 4 --ffn-hidden-size 80 --seq-length 32"
    " --max-position-embeddings 32 --vocab-size 128 --tokenizer-type NullTokenizer"
    " --micro-batch-size 1 --lr 1e-4 --train-iters 10"
)
LLAMA = "--swiglu --normalization RMSNorm --position-embedding-type rope --hidden-dropout 0"
UNTIED = "--untie-embeddings-and-output-weights"
EMBEDDING, NORM, ATTENTION, GATED = 128 * 48, 48, 4 * 48 * 48, 3 * 48 * 80
# Flags, the class, and the parameters that Megatron's own layers hold for them.
MODELS = [
    (
        "",
        "GPT2LMHeadModel",
        EMBEDDING + 32 * 48 + 2 * NORM + 3 * (ATTENTION + 2 * 48 * 80 + 5 * 48 + 80 + 4 * NORM),
    ),
    (
        f"{LLAMA} {UNTIED} --disable-bias-linear",
        "LlamaForCausalLM",
        2 * EMBEDDING + NORM + 3 * (ATTENTION + GATED + 2 * NORM),
    ),
    (
        f"{LLAMA} {UNTIED}",
        "LlamaForCausalLM",
        2 * EMBEDDING + NORM + 3 * (ATTENTION + GATED + 5 * 48 + 2 * 80 + 2 * NORM),
    ),
    (
        f"{LLAMA} --disable-bias-linear --add-qkv-bias --group-query-attention --num-query-groups 2",
        "Qwen2ForCausalLM",
        EMBEDDING + NORM + 3 * (3 * 48 * 48 + 2 * 48 + GATED + 2 * NORM),
    ),
    (
        f"{LLAMA} {UNTIED} --disable-bias-linear --num-experts 4",
        "MixtralForCausalLM",
        2 * EMBEDDING + NORM + 3 * (ATTENTION + 4 * GATED + 4 * 48 + 2 * NORM),
    ),
]
BUILD = """
import json, sys, transformers
configs = [transformers.AutoConfig.for_model(**config) for config in json.load(sys.stdin)]
models = map(transformers.AutoModelForCausalLM.from_config, configs)
print(json.dumps([[type(model).__name__, model.num_parameters()] for model in models]))
"""


def written(flags):
    return write_job(
        read({"run.sh": f"torchrun --nproc_per_node 1 pretrain_gpt.py {BASE} {flags}"}), "deepspeed"
    )


@pytest.mark.frameworks
def test_transformers_builds_a_model_of_the_same_size(framework_python):
    configs = [json.loads(written(flags).files["model/config.json"]) for flags, _, _ in MODELS]
    done = subprocess.run(
        [framework_python, "-c", BUILD], input=json.dumps(configs), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[name, size] for _, name, size in MODELS]


def test_a_dropout_that_the_class_lacks_is_an_addition():
    output = written(LLAMA.replace("--hidden-dropout 0", ""))
    assert json.loads(output.files["model/config.json"])["training_additions"]["hidden_dropout"] == 0.1
    assert [row.setting for row in build_ledger(output) if row.fate == "changed"] == []


def test_a_shape_that_no_class_has_is_kept_under_the_plans_names():
    output = written("--swiglu")
    config = json.loads(output.files["model/config.json"])
    assert (config["model_type"], config["activation"], config["positions"]) == (
        "custom",
        "swiglu",
        "learned",
    )
    assert "--swiglu" in [row.setting for row in build_ledger(output) if row.fate == "changed"]
