"""A data path names a file where Megatron expects a prefix.

Megatron appends `.bin` and `.idx` to each path, so the path must be the common prefix of the two files of a
preprocessed dataset. It does not read raw text.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_PATHS = ("--data-path", "--train-data-path", "--valid-data-path", "--test-data-path")


@megatron_rule(
    "warning",
    example("--data-path web_text_document.bin", "--data-path web_text_document", without="--mock-data"),
    settings=_PATHS,
)
def check(view: MegatronView) -> Iterator[Problem]:
    if not view.program.is_stock or view.args.is_fork or view.stated("--sft", "--use-varlen-dataset"):
        return
    for flag in filter(None, map(view.args.flag, _PATHS)):
        for word in flag.words:
            if word.shown.endswith((".bin", ".idx", ".json", ".jsonl")):
                message = f"{flag.name} takes the prefix of a .bin and an .idx file, not {word.shown[-60:]}"
                raw = word.shown.endswith((".json", ".jsonl"))
                hint = "Preprocess the text first." if raw else "Remove the file extension from the path."
                yield Problem(message, word.position, hint)
