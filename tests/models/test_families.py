"""Each family's file, against the real Transformers class."""

import ast
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

import cfgx.models
from cfgx.models.architecture import Architecture
from cfgx.models.families import all_families, family_named, gpt2, llama, written_families
from cfgx.models.reading import read_architecture
from cfgx.models.weight_map import renamings
from cfgx.schemas.model import Model

FAMILIES = {family.model_type: family for family in all_families()}
# What some published models choose, and their family's small model does not.
VARIANTS = {
    "llama without biases": {"attention_bias": False, "mlp_bias": False, "tie_word_embeddings": True},
    "llama with attention's biases": {"mlp_bias": False, "num_key_value_heads": 1, "head_dim": 12},
    "gpt2 untied": {"tie_word_embeddings": False, "n_inner": None},
    "granite with biases": {"attention_bias": True, "mlp_bias": True},
    "gpt_neox without attention's biases": {"attention_bias": False},
    "opt 350m": {"word_embed_proj_dim": 24, "do_layer_norm_before": False},
    "opt without biases": {"enable_bias": False},
    "starcoder2 without biases": {"use_bias": False},
    "t5 1.1": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "qwen2_moe with dense layers": {"decoder_sparse_step": 2, "mlp_only_layers": [3]},
    "qwen3_moe with dense layers": {"mlp_only_layers": [0, 2]},
    "deepseek_v2 lite": {"q_lora_rank": None},
}
CONFIGS = {
    name: {"model_type": name.split()[0], **FAMILIES[name.split()[0]].small, **VARIANTS.get(name, {})}
    for name in (*FAMILIES, *VARIANTS)
}
BUILD = """
import json, sys, torch, transformers
found = {}
for name, (class_name, config) in json.load(sys.stdin).items():
    if hasattr(transformers, class_name):
        with torch.device("meta"):
            model = getattr(transformers, class_name)(transformers.AutoConfig.for_model(**config))
        found[name] = {name: list(tensor.shape) for name, tensor in model.named_parameters()}
print(json.dumps(found))
"""


def shapes_of(config):
    return FAMILIES[config["model_type"]].shapes(read_architecture(config).completed())


def build(python, names):
    request = {name: (FAMILIES[CONFIGS[name]["model_type"]].class_name, CONFIGS[name]) for name in names}
    done = subprocess.run([python, "-c", BUILD], input=json.dumps(request), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = json.loads(done.stdout.splitlines()[-1])
    return {model: {name: tuple(shape) for name, shape in shapes.items()} for model, shapes in built.items()}


def with_experts_summed(shapes):
    """Transformers 5 holds all of a layer's experts in two tensors."""
    summed = {name: shape for name, shape in shapes.items() if ".experts." not in name}
    return summed | {"experts": sum(math.prod(shapes[name]) for name in shapes.keys() - summed.keys())}


@pytest.fixture(scope="module")
def real_shapes(framework_python):
    return build(framework_python, CONFIGS)


@pytest.fixture(scope="module")
def newer_shapes(python_of):
    return build(python_of("huggingface"), CONFIGS)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CONFIGS)
def test_names_and_shapes_are_those_of_the_real_class(name, real_shapes, request):
    if name in real_shapes:
        assert shapes_of(CONFIGS[name]) == real_shapes[name]
    else:
        real = request.getfixturevalue("newer_shapes")[name]
        assert with_experts_summed(shapes_of(CONFIGS[name])) == with_experts_summed(real)


@pytest.mark.frameworks
@pytest.mark.parametrize("transformers", [4, 5])
def test_the_order_is_that_of_the_real_class(transformers, real_shapes, newer_shapes):
    for name, shapes in (real_shapes if transformers == 4 else newer_shapes).items():
        family = FAMILIES[CONFIGS[name]["model_type"]]
        assert family.in_order(sorted(shapes), transformers) == list(shapes), name


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_family_is_found_by_its_type_and_names_real_fields(family):
    assert family_named(family.model_type) is family
    fields = {*family.fixed, *(key.field for key in family.keys)}
    assert fields <= {*Architecture._fields, *Model.model_fields}


def test_what_is_written_can_be_read_back():
    assert all(family.translated for family in written_families())


@pytest.mark.parametrize("model_type", [None, 7, ["llama"], "", "__init__", "..family", "llama.x", "falcon"])
def test_anything_else_is_no_family(model_type):
    assert family_named(model_type) is None


def test_a_value_of_the_wrong_type_is_not_stated():
    config = {"model_type": "qwen2_moe", "hidden_size": "32", "tie_word_embeddings": 1, "mlp_only_layers": 3}
    model = read_architecture(config)
    assert (model.hidden, model.tied, model.dense_layers) == (0, False, ())


def test_a_gated_activation_rules_out_gpt2():
    activations = (None, "gelu", "silu", "swiglu", "geglu")
    assert [gpt2.FAMILY.may_have(name) for name in activations] == [True, True, True, False, False]


def test_megatrons_names_of_norms_become_llamas():
    name = "decoder.layers.0.mlp.linear_fc1.layer_norm_weight"
    for ours, theirs in renamings(llama.FAMILY):
        name = name.replace(ours, theirs)
    assert name == "decoder.layers.0.post_attention_layernorm.weight"


def test_the_package_needs_only_the_standard_library():
    for path in Path(cfgx.models.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert {alias.name.split(".")[0] for alias in node.names} <= sys.stdlib_module_names, path
            elif isinstance(node, ast.ImportFrom) and not node.level:
                assert node.module.split(".")[0] in sys.stdlib_module_names, path
