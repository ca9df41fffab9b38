"""Megatron's tensors and arguments against each family's, without a run."""

import pytest

from cfgx.checkpoints import tensors
from cfgx.checkpoints.formats.megatron import names, traits
from cfgx.checkpoints.formats.megatron.regrouping import Regrouping, family_of, with_norms_shifted
from cfgx.checkpoints.fusing import described
from cfgx.models.weight_map import WeightMap
from cfgx.schemas.keys import schema
from tests.checkpoints.core.states import config_of, state_of
from tests.checkpoints.torch_side import with_torch
from tests.models import cases

_NOT_OF_THE_WEIGHTS = ("training_", "output_router_logits", "router_aux_loss_coef")


def saved_arguments(reading):
    """As Megatron's parser and its validation leave them."""
    args = {key.dest: key.default for key in schema("megatron") if key.exists_in("0.21.0")}
    for flag in reading.dialect_job.arguments.flags:
        args[flag.dest] = not flag.key.default if flag.key.nargs == 0 else flag.value
    args["kv_channels"] = args["kv_channels"] or args["hidden_size"] // args["num_attention_heads"]
    if args["use_rotary_position_embeddings"]:
        args["position_embedding_type"] = "rope"
    for name in ("window_size", "moe_layer_freq"):
        args[name] = eval(args[name]) if isinstance(args[name], str) else args[name]
    return args


@pytest.mark.parametrize("name", cases.FLAGS)
def test_the_saved_arguments_give_the_config_that_the_job_does(name):
    reading = cases.named_job(name)
    args = saved_arguments(reading)
    stated = traits.stated_traits(args, reading.plan.model.vocab, "bert" in name)
    expected, _ = cases.config_of(reading)

    def of_weights(config):
        return {key: value for key, value in config.items() if not key.startswith(_NOT_OF_THE_WEIGHTS)}

    assert of_weights(traits.config_for(args, stated)) == of_weights(expected)
    added = expected.get("training_additions", {}).keys() & {"latent_norm_eps", "head_activation"}
    assert bool(traits.class_lacks(stated)) == bool(added)


@pytest.mark.parametrize("flags", ["--swiglu", f"{cases.LLAMA} --qk-l2-norm", "--softmax-type off-by-one"])
def test_arguments_that_no_class_fits_give_no_config(flags):
    args = saved_arguments(cases.megatron_job(flags))
    assert traits.config_for(args, traits.stated_traits(args, 128, False)) is None


@with_torch
def test_regrouping_is_the_weight_map_both_ways():
    import torch

    families = "llama gpt2 gpt_neox mistral qwen2 qwen3 mixtral qwen3_moe deepseek_v3 megatron-bert"
    for model_type in families.split():
        config = config_of(model_type)
        interleaved = model_type in ("qwen3", "gpt_neox")
        regrouping = Regrouping(family_of(config), config, {"rotary_interleaved": interleaved})
        mapped = WeightMap(*described(config), interleaved=interleaved)
        source = state_of(config).parameters
        moments = {name: tensors.whole(slots["exp_avg"]) for name, slots in source.items()}
        rows = regrouping.megatron_parameters()
        ours = {name: regrouping.from_family(blocks, source) for name, blocks in rows.items()}
        for name, slots in ours.items():
            expected = torch.cat([block.of(moments) for block in mapped.blocks(name)])
            assert torch.equal(tensors.whole(slots["exp_avg"]), expected), name
        back = regrouping.to_family(ours)
        assert list(back) == list(source)
        assert all(
            tensors.same_bits(back[name][slot], source[name][slot]) for name in back for slot in back[name]
        )


@with_torch
def test_a_norm_that_is_stored_less_1_is_rounded_from_its_master():
    master = tensors.constant([0.001, -0.25])
    stored = {"weight": tensors.cast(master, "bfloat16"), "master": master, "exp_avg": master}
    found = with_norms_shifted({"decoder.final_layernorm.weight": stored, names.HEAD: stored}, 1)
    norm = {slot: tensors.values(each) for slot, each in found["decoder.final_layernorm.weight"].items()}
    assert norm["weight"] == [1.0, 0.75]
    assert norm["master"] == pytest.approx([1.001, 0.75])
    assert norm["exp_avg"] == tensors.values(master)
    assert found[names.HEAD] is stored


def test_transformer_engines_layers_have_an_order_of_their_own():
    registered = """
        self_attention.linear_proj.weight self_attention.linear_qkv.layer_norm_weight
        self_attention.linear_qkv.layer_norm_bias self_attention.linear_qkv.weight
        self_attention.q_layernorm.weight pre_mlp_layernorm.weight mlp.router.weight
        mlp.experts.linear_fc1.weight0 mlp.experts.linear_fc1.weight1
        mlp.experts.linear_fc2.weight0 mlp.experts.linear_fc2.weight1
    """
    own = [names.own_name(f"decoder.layers.0.{name}") for name in registered.split()]
    hosts = names.norm_hosts(is_latent=False)
    assert sorted(sorted(own), key=lambda name: names.position(name, hosts, grouped=True)) == own
