"""The shrinking rule and the verdict on two models' reports, neither of which needs a framework."""

import pytest

from cfgx.runtime.drivers.protocol import ModelReport, pack
from cfgx.runtime.drivers.shrinking import ModelSizes, pattern
from cfgx.smoke.blaming import is_allowed
from cfgx.smoke.models import compare_models
from cfgx.smoke.options import SmokeOptions, prepared

LLAMA_70B = ModelSizes(hidden=8192, heads=64, kv_heads=8, head_size=128)


def report(logit=1.0, vocab=32000, padding=None):
    traits = LLAMA_70B.traits(is_latent=False) | {"model.layers": 80, "model.vocab": vocab}
    return ModelReport(traits=traits, logits=pack([0.5, logit]), padding=padding)


def test_shrinking_keeps_grouped_queries_and_a_head_size_of_its_own():
    small, own = LLAMA_70B.shrunk(), LLAMA_70B._replace(head_size=256, kv_heads=64).shrunk()
    assert small.kv_heads < small.heads
    assert small.heads * small.head_size == small.hidden
    assert own.kv_heads == own.heads
    assert own.heads * own.head_size != own.hidden


@pytest.mark.parametrize(
    ("full", "small"), [("1" * 9, "1111"), ("000" + "1" * 58, "0111"), ("1110" * 8, "1010"), ("1", "1111")]
)
def test_each_kind_of_layer_occurs_in_the_small_model(full, small):
    assert pattern([each == "1" for each in full]) == [each == "1" for each in small]


@pytest.mark.parametrize("logit", [1.0001, float("nan")])
def test_other_logits_are_excused_only_by_a_setting_that_could_cause_them(logit):
    (difference,) = compare_models(report(), report(logit))
    assert not is_allowed(difference, ["model.output_init", "model.layers"])
    assert is_allowed(difference, ["model.attention_scale"])


@pytest.mark.parametrize(("multiple", "effect"), [(128, "layout"), (256, "fails")])
def test_padding_that_follows_from_the_tensor_parallel_size_is_layout(multiple, effect):
    sides = report(vocab=50304, padding=[50257, 128]), report(vocab=50432, padding=[50257, multiple])
    assert [each.effect for each in compare_models(*sides)] == [effect]


@pytest.mark.parametrize(
    ("means", "allow", "ragged"),
    [
        (("token", "micro-batch"), (), True),
        (("token", "micro-batch"), ("batch.loss_mean",), False),
        (("micro-batch", "micro-batch"), (), False),
        (("token", None), (), False),
    ],
)
def test_samples_are_unequal_where_that_tests_the_weighting(means, allow, ragged):
    sides = [{"driver": "reference", "loss_mean": mean} for mean in means]
    assert [bool(side.get("ragged")) for side in prepared(*sides, SmokeOptions(allow=allow))] == [ragged] * 2
