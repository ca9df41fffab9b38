"""A Llama-style model that starts from pretrained weights keeps one of GPT-2's defaults.

Megatron defaults to biases, learned positions and a rotary base of 10,000. A model with RMSNorm and SwiGLU
usually has neither biases nor learned positions. A model with a vocabulary above 100,000 usually has a much
larger rotary base. With a wrong base, the weights load without an error, but the loss is higher. Set these
flags to match the model.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_JOB = (
    "--swiglu --ffn-hidden-size 2048 --normalization RMSNorm --position-embedding-type rope "
    "--hidden-dropout 0 --attention-dropout 0 --pretrained-checkpoint llama"
)
_BIAS, _POSITIONS, _BASE = "--disable-bias-linear", "--position-embedding-type", "--rotary-base"
_LARGE_VOCABULARY = 100_000


@megatron_rule("warning", example(_JOB, f"{_JOB} {_BIAS}"), settings=(_BIAS, _POSITIONS, _BASE))
def check(view: MegatronView) -> Iterator[Problem]:
    model = view.subject.plan.model
    if (model.activation, model.norm) != ("swiglu", "rmsnorm") or view.is_open or view.args.is_fork:
        return
    if not view.stated("--finetune", "--pretrained-checkpoint", "--no-load-optim"):
        return
    if not view[_BIAS]:
        message = f"without {_BIAS} each linear layer has a bias, but a Llama-style model has none"
        yield view.warn(message, f"Add {_BIAS}.", "--swiglu")
    if model.positions == "learned" and not view.stated(_POSITIONS, "--multi-latent-attention"):
        message = f"{_POSITIONS} defaults to learned positions, but a Llama-style model has rotary ones"
        yield view.warn(message, f"Give {_POSITIONS} rope.", "--swiglu")
    unstated = not view.stated(_BASE, "--rotary-position-embeddings-theta")
    if model.positions == "rope" and unstated and (model.vocab or 0) > _LARGE_VOCABULARY:
        message = (
            f"{_BASE} defaults to 10000, but models with a vocabulary of this size usually have a larger one"
        )
        yield view.warn(message, f"Give the model's rope_theta as {_BASE}.", _POSITIONS)
