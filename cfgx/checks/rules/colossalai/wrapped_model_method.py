"""A method of the Hugging Face model is called on the wrapper that `boost` returns.

The wrapper passes on only the forward call. Turn on gradient checkpointing and resize embeddings before
`boost`, save with `booster.save_model`, and reach anything else through `model.unwrap()`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai

_METHODS = {
    "gradient_checkpointing_enable": "Call it before boost.",
    "resize_token_embeddings": "Call it before boost.",
    "save_pretrained": "Use booster.save_model(model, path, shard=True).",
    "generate": "Call it on model.unwrap().",
}


@job_rule(
    "error",
    example(
        booster("HybridParallelPlugin(2, 1)", "model.unwrap().gradient_checkpointing_enable()\n"),
        ".unwrap()",
        "",
    ),
    when=colossalai.WRAPPER_HIDES_MODEL_METHODS,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for call in script.calls if script.chosen() else ():
        if call.method in _METHODS and script.is_boosted(call.owner, 0) and script.is_sure(call):
            message = f"the model that boost returns has no {call.method}"
            yield script.refusal(message, call.position, _METHODS[call.method])
