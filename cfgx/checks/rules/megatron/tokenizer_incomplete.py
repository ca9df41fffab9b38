"""The tokenizer lacks the file or the size that it is built from.

Megatron builds the tokenizer after its validation, even for `--mock-data`. Add the flag that the finding
names. This is based on the source code of its tokenizers.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, flags_of, needs
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_NEEDS = (
    Pair("--tokenizer-type NullTokenizer", "--vocab-size", refusals.TOKENIZER_NEEDS_SIZE_OR_MODEL),
    *(
        Pair(f"--tokenizer-type {kind}", "--tokenizer-model", refusals.TOKENIZER_NEEDS_SIZE_OR_MODEL)
        for kind in ("HuggingFaceTokenizer", "HFTokenizer", "Llama2Tokenizer", "GPTSentencePieceTokenizer")
    ),
    Pair(
        "--tokenizer-type GPT2BPETokenizer",
        "--vocab-file & --merge-file",
        refusals.GPT2_TOKENIZER_NEEDS_FILES,
    ),
)


@megatron_rule(
    "error",
    example("", "--vocab-size 32000", without="--vocab-size"),
    settings=flags_of(_NEEDS),
)
def check(view: MegatronView) -> Iterator[Problem]:
    if (
        view.program.is_stock
        and view.args.pinned
        and not view.is_open
        and not view.stated("--tokenizer-metadata")
    ):
        yield from needs(view, _NEEDS)
