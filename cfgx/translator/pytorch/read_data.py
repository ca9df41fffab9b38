"""The data of a written train.py, from its constants and from the flags that launch.sh gives it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.codegen.matching import matches
from cfgx.codegen.template import TemplateOptions, defined_name
from cfgx.codegen.versions import TODAY
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.python_parser import parse_file_or_empty
from cfgx.syntax.shell import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.data import DEFAULT_SURPLUS, GPT2_TOKENIZER, MASKS, PLACES, constant_of, place_value
from cfgx.translator.draft import Draft
from cfgx.translator.partial import Partial
from cfgx.translator.pytorch.read_train import Constants

_TEMPLATE = "job/data"
# In the other definitions, several values of these options write the same code.
_DECIDED_BY = {
    "has_blend_file": "add_data_arguments",
    "has_split": "add_data_arguments",
    "tokenizer": "load_tokenizer",
    "data_order": "Reshuffled",
}
_OWN_FUNCTION = "load_data"
_CONSTANTS: dict[str, PlanKey] = {
    "SEQ_LENGTH": "model.sequence",
    "DATA_SEED": "data.seed",
    "PLANNED_SAMPLES": "data.samples",
    "BLEND_SURPLUS": "data.surplus",
    "TOKENIZER_TYPE": "data.tokenizer",
    "TOKENIZER_OPTIONS": "data.tokenizer_options",
    **{constant_of(flag): key for key, flag in MASKS.items()},
}


def read_written_data(draft: Draft, source: Source, words: Sequence[Word] | None) -> None:
    """`words` are those that launch.sh gives `source`, which is train.py; None if that is not found."""
    body = parse_file_or_empty(source).body
    statements = {defined_name(each): each for each in body}
    options = _options_of(statements)
    if options is None:
        if "build_datasets" in statements:
            reason = "the code for the data is not as cfgx writes it"
            draft.put("data.kind", Unknown(reason, Position(source.path)))
        return
    if options["data_kind"] == "own":
        function = statements.get(_OWN_FUNCTION)
        if function is None or matches(_TEMPLATE, _OWN_FUNCTION, function) is None:
            draft.put("data.kind", "own", how=f"{_OWN_FUNCTION}() is filled in")
        return

    constants = Constants(draft, source)
    draft.put("data.kind", options["data_kind"], how="by build_datasets()")
    draft.put("data.order", "sequential", how="by build_datasets()")
    for key in MASKS:
        draft.put(key, False)
    if options["data_kind"] == "indexed":
        draft.put("data.surplus", DEFAULT_SURPLUS)
    if options["tokenizer"] == "gpt2":
        draft.put("data.tokenizer", GPT2_TOKENIZER, how="by load_tokenizer()")
    for name, key in _CONSTANTS.items():
        if setting := constants.state(name):
            draft.take(key, setting)
    if "Reshuffled" in statements:
        cut = list(filter(None, map(constants.state, ("SHUFFLE_MICRO_BATCH", "SHUFFLE_RANKS"))))
        draft.put(
            "data.order",
            "sharded" if options["data_order"] == "sharded" else "reshuffled",
            how="by Reshuffled",
        )
        draft.put("data.order_cut", compute(lambda *sizes: sizes, *(each.value for each in cut)), *cut)
    _read_places(draft, words or ())
    if options["data_kind"] == "indexed":
        needed: list[PlanKey] = ["data.blend_file" if options["has_blend_file"] else "data.blend"]
        for key in [*needed, "data.split"] if options["has_split"] else needed:
            if not draft.has(key):
                draft.put(key, Unknown("launch.sh does not give it", Position(source.path)))


def _options_of(statements: dict[str, ast.stmt]) -> TemplateOptions | None:
    """The options under which the template writes this code. None if there are none."""
    names = TODAY.template(_TEMPLATE).definitions.keys() & statements.keys()
    if _OWN_FUNCTION in names:
        names -= {_OWN_FUNCTION, "add_data_arguments"}  # they are the user's to fill in
    found = {name: matches(_TEMPLATE, name, statements[name]) for name in names}
    if None in found.values() or "build_datasets" not in found:
        return None
    options = dict(found["build_datasets"] or {})
    for option, name in _DECIDED_BY.items():
        options[option] = (found.get(name) or {}).get(option, options.get(option, False))
    return options


def _read_places(draft: Draft, words: Sequence[Word]) -> None:
    flags: dict[str, tuple[Word, list[Word]]] = {}
    following: list[Word] = []
    for word in words:
        name, equals, _ = word.prefix.partition("=")
        if not name.startswith("--"):
            following.append(word)
            continue
        following = [word.after(len(name) + 1)] if equals else []
        flags[name] = word, following
    for name, key in PLACES.items():
        if name in flags:
            flag, values = flags[name]
            texts = [each.shown for each in values]
            is_known = first_unknown(each.value for each in values) is None
            value = (texts if len(texts) != 1 else texts[0]) if is_known else Partial(" ".join(texts), values)
            setting = draft.state(name, value, flag.position)
            draft.put(key, place_value(key, values, flag.condition), setting)
