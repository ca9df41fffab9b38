"""A state is fitted to the job's model, or refused by the name of a tensor or a setting."""

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints import proving, tensors
from cfgx.checkpoints.fitting import fit
from cfgx.checkpoints.fusing import fused
from cfgx.checkpoints.state import JobFacts, LossScale, Progress, RunState
from cfgx.checkpoints.storage import torch_files, weights
from cfgx.models.families import all_families
from tests.checkpoints.core.states import config_of, slots_of, state_of
from tests.checkpoints.torch_side import with_torch

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
LLAMA = config_of(num_hidden_layers=2)
TIED = LLAMA | {"tie_word_embeddings": True}


def fitted(state, config=LLAMA, dialect="deepspeed", weights_only=False, source_job=None, **plan):
    job = JobFacts(
        dialect, config=config, plan={key.replace("_", ".", 1): value for key, value in plan.items()}
    )
    return fit(state, source_job or JobFacts(), job, weights_only)[0]


def changes(state):
    return {each.what: each.changes_training for each in state.omissions}


def test_the_same_model_loses_nothing():
    state = state_of(LLAMA)
    assert fitted(state, optimizer_name="adam", precision_dtype="fp32") == state


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"num_attention_heads": 8, "num_key_value_heads": 8}, "model.heads is 4 in the checkpoint, and 8"),
        ({"num_hidden_layers": 3}, "model.layers is 2"),
        ({"hidden_act": "gelu"}, "model.activation is swiglu"),
        (
            {"intermediate_size": 96},
            r"gate_proj.weight has the shape \[64, 32\], and the job's has \[96, 32\]",
        ),
        ({"mlp_bias": False}, "it has model.layers.0.mlp.gate_proj.bias"),
        ({"vocab_size": 101}, "embed_tokens.weight has 128 rows, and the job's vocabulary has 101"),
        ({"vocab_size": 192}, "has 128 rows"),
        ({"tie_word_embeddings": True}, "lm_head.weight, which the job ties"),
        ({"model_type": "granite"}, "its model_type is llama, and the job's is granite"),
    ],
)
def test_another_model_is_refused(change, named):
    with pytest.raises(CfgxError, match=named):
        fitted(state_of(LLAMA), LLAMA | change)


def test_head_counts_come_from_the_source_job_where_the_checkpoint_has_no_config():
    state = state_of(LLAMA)
    state.config = None
    other = LLAMA | {"num_attention_heads": 2, "num_key_value_heads": 2}
    for source_job in (JobFacts(config=other), JobFacts(plan={"model.heads": 2})):
        with pytest.raises(CfgxError, match=r"model\.heads is 2"):
            fitted(state, source_job=source_job)


@pytest.mark.parametrize(
    ("change", "key"), [({"rope_theta": 5e5}, "model.rope_base"), ({"rms_norm_eps": 1e-6}, "model.norm_eps")]
)
def test_another_setting_changes_training(change, key):
    assert changes(fitted(state_of(LLAMA), LLAMA | change)) == {key: True}


def test_what_the_checkpoint_records_counts_before_a_borrowed_config():
    assert changes(fitted(state_of(LLAMA, settings={"model.rope_base": 5e5}))) == {"model.rope_base": True}
    with pytest.raises(CfgxError, match="activation is quick-geglu"):
        fitted(state_of(LLAMA, settings={"model.activation": "quick-geglu"}))


def test_another_class_for_the_same_model_fits():
    plain = LLAMA | {"attention_bias": False, "mlp_bias": False, "max_position_embeddings": 64}
    mistral = plain | {
        "model_type": "mistral",
        "architectures": ["MistralForCausalLM"],
        "sliding_window": None,
    }
    assert changes(fitted(state_of(plain), mistral)) == {}


def test_a_checkpoint_with_another_head_is_not_the_stock_model():
    classifier = LLAMA | {"architectures": ["LlamaForSequenceClassification"]}
    state = state_of(classifier)
    state.parameters["score.weight"] = state.parameters.pop(HEAD)
    assert "score.weight" in fitted(state, classifier).parameters
    with pytest.raises(CfgxError, match=r"it lacks lm_head\.weight"):
        fitted(state, LLAMA)


def test_megatrons_padding_is_added_aloud():
    state = state_of(LLAMA | {"vocab_size": 101})
    padded = fitted(state, dialect="megatron")
    assert changes(padded) == {"vocabulary padding": True}
    before, after = (tensors.values(each.parameters[HEAD]["exp_avg"]) for each in (state, padded))
    assert after == before + [0] * 27 * 32
    with pytest.raises(CfgxError, match="has 101 rows"):
        fitted(state, LLAMA | {"vocab_size": 512}, "megatron")


def test_an_unknown_vocabulary_is_the_tensors():
    assert fitted(state_of(LLAMA), LLAMA | {"vocab_size": None}).config["vocab_size"] == 128


def test_tied_weights_become_one_parameter():
    state = state_of(TIED)
    assert fitted(state, TIED).tied == {HEAD: EMBEDDING}
    with pytest.raises(CfgxError, match=r"lm_head\.weight"):
        fitted(state, LLAMA)
    state.parameters[HEAD] = {"weight": slots_of(EMBEDDING, (128, 32))["weight"]}
    result = fit(state, JobFacts(), JobFacts())
    assert (HEAD in result.state.parameters, list(result.copies)) == (False, [HEAD])
    proving.check_copies(*result)
    state.parameters[HEAD] = {"weight": state.parameters[EMBEDDING]["exp_avg"]}
    with pytest.raises(CfgxError, match="their saved values differ"):
        proving.check_copies(*fit(state, JobFacts(), JobFacts()))


def test_a_frozen_parameter_changes_training_only_where_the_job_trains_it():
    state = state_of(LLAMA)
    state.parameters[HEAD] = {"weight": state.parameters[HEAD]["weight"]}
    assert changes(fitted(state)) == {f"optimizer state of {HEAD}": True}
    assert changes(fitted(state, objective_trained="some")) == {f"optimizer state of {HEAD}": False}


def test_another_optimizer_takes_only_the_weights():
    state = state_of(LLAMA, half=True)
    with pytest.raises(CfgxError, match="the state of adam, and the job's optimizer is sgd"):
        fitted(state, optimizer_name="sgd")
    with pytest.raises(CfgxError, match="the state of lamb"):
        fitted(state, optimizer_name="adam", source_job=JobFacts(plan={"optimizer.name": "lamb"}))
    for dtype, slot in (("bf16", "weight"), ("fp32", "master")):
        alone = fitted(state, weights_only=True, optimizer_name="sgd", precision_dtype=dtype)
        assert alone.parameters[HEAD] == {"weight": state.parameters[HEAD][slot]}
        assert (alone.optimizer, alone.progress) == (None, Progress())


def test_what_the_source_lacks_is_said():
    state = state_of(LLAMA, half=True, optimizer=None, progress=Progress())
    state.parameters = {name: {"weight": slots["weight"]} for name, slots in state.parameters.items()}
    assert changes(fitted(state, precision_dtype="fp16", model_hidden_dropout=0.1)) == {
        "optimizer state": True,
        "step": True,
        "loss scale": False,
        "random state": False,
        "fp32 masters": False,
    }


def test_one_count_stands_in_for_another():
    source_job = JobFacts(plan={"batch.global": 8})
    state = state_of(LLAMA, progress=Progress(optimizer_step=5))
    assert fitted(state, source_job=source_job).progress == Progress(5, 5, 5, 40)
    state.progress = Progress(7, 5, loss_scale=LossScale(8.0))
    assert fitted(state).progress == Progress(7, 5, 5, None, LossScale(8.0))


def test_a_users_own_model_keeps_its_names():
    state = state_of(shapes={"body.0.weight": (4, 3), "gain": ()})
    assert fitted(state, None) == state
    with pytest.raises(CfgxError, match=r"it lacks model\.embed_tokens\.weight"):
        fitted(state)


@with_torch(environment="huggingface")
def test_every_family_of_transformers_5_fits_and_fuses_again(tmp_path):
    import torch
    import transformers

    def read(tensors_by_name, config):
        parameters = {name: {"weight": tensor} for name, tensor in tensors_by_name.items()}
        result = fit(RunState("", tmp_path, parameters, config=config), JobFacts(), JobFacts(config=config))
        proving.check_copies(*result)
        return result.state

    for family in all_families():
        config = config_of(family.model_type)
        model = getattr(transformers, family.class_name)(transformers.AutoConfig.for_model(**config))
        torch.save(model.state_dict(), tmp_path / "live.pt")
        state = read(torch_files.load(tmp_path / "live.pt"), config)
        real, again = dict(model.named_parameters()), fused(state).parameters
        assert list(again) == list(real), family.model_type
        assert all(torch.equal(tensors.whole(again[name]["weight"]), real[name]) for name in real)
        if len(state.parameters) > len(real):  # save_pretrained writes each expert apart, as release 4 does
            model.save_pretrained(tmp_path / family.model_type)
            saved = read(weights.load(weights.find(tmp_path / family.model_type)), config).parameters
            assert all(tensors.same_bits(saved[n]["weight"], state.parameters[n]["weight"]) for n in saved)
