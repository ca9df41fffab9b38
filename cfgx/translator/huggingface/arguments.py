"""The Trainer's arguments as its parser types them, and the release that they are read for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table, Unknown
from cfgx.schemas import releases
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import Key, schema
from cfgx.translator.assumptions import keys_suggested_by
from cfgx.translator.data import PLACES
from cfgx.translator.draft import Draft
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.front_end import TrainerFrontEnd
from cfgx.translator.huggingface.program import TrainerProgram, decides_training
from cfgx.translator.huggingface.stated import StatedArgument
from cfgx.translator.reading import Setting

_TRUE, _FALSE = ("yes", "true", "t", "y", "1"), ("no", "false", "f", "n", "0")
_SHORTEST_ABBREVIATION = 12
SEQUENCE_NAMES = ("model_max_length", "cutoff_len", "block_size", "max_seq_length", "max_length")
# A script's own flag of such a name is likely to change the updates, which cfgx cannot follow.
_UPDATES = lazy_pattern(
    r"(?:^|_)(?:lr|learning_rate|warmup|decay|optimizer|scheduler|galore|badam|apollo|muon|adam_mini|loraplus"
    r"|zero|offload|pure_bf16|fp8|(?:global|total|train)_batch_size)(?:_|$)"
)
_DEGREE_KEYS: dict[str, PlanKey] = {
    "tensor": "parallel.tensor",
    "pipeline": "parallel.pipeline",
    "context": "parallel.context",
    "sequence": "parallel.context",
}
_DEGREE = lazy_pattern(rf"({'|'.join(_DEGREE_KEYS)})(?:_model)?_parallel_size")


def key_of(name: str) -> Key | None:
    """The argument of that name in any release."""
    return schema(SCHEMA).get(name) if "." not in name and name != "accelerate" else None


def truth(value: Any) -> Any:
    """A switch as the libraries read one from text. Other text is returned as it is."""
    text = str(value).lower()
    if text in (*_TRUE, "on"):
        return True
    return False if text in (*_FALSE, "off") else value


class TrainerArguments:
    """A job's arguments with the values that the Trainer's parser gives them, each recorded as a setting.

    They are asked for by their field's name. What is not stated is `hidden`, where that is given.
    """

    def __init__(
        self,
        draft: Draft,
        stated: Iterable[StatedArgument],
        program: TrainerProgram,
        hidden: Unknown | None = None,
        front_end: TrainerFrontEnd | None = None,
    ) -> None:
        self.draft, self.program, self.hidden, self.front_end = draft, program, hidden, front_end
        if front_end is not None:
            front_end.args = self
        self.stated: dict[str, StatedArgument] = {}
        self.foreign: dict[str, StatedArgument] = {}
        """The train script's own."""
        self.loose: list[Unknown] = []
        """Unknown words that may hold further flags."""
        self.settings: dict[str, Setting] = {}
        stated = list(stated)
        self.spelt_out = {each.name for each in stated}
        for each in stated:
            self._bind(each)
        spellings = [each.spelling for each in self.stated.values()]
        self.dashes = "--" if spellings and all(name.startswith("--") for name in spellings) else ""
        for name, each in program.changed.items():
            earlier = self.stated.get(name)
            # What the script makes of a flag is that flag's value.
            is_flags = earlier is not None and isinstance(each.value, Unknown)
            self._bind(each._replace(spelling=earlier.spelling) if earlier and is_flags else each)
        draft.release = draft.release or self._release_of_spellings(
            front_end.newest_trainer if front_end else ""
        )
        for name, each in self.stated.items():
            value = self._typed(schema(SCHEMA)[name].at(draft.release), each)
            self.settings[name] = draft.state(each.spelling, value, each.position, schema_key=name)
        for each in self.foreign.values():
            if front_end is None:
                self.account_for(each)
            elif (setting := front_end.state(each.name, each.spelling, each.value, each.position)).is_own:
                self._doubt_degree(each, setting)  # a fork's

    def __getitem__(self, name: str) -> Setting:
        if name in self.settings:
            return self.settings[name]
        key, own, front = schema(SCHEMA)[name], self.program.defaults.get(name), self.front_end
        value = key.default_in(self.draft.release) if key.exists_in(self.draft.release) else None
        note = f"transformers {self.draft.release or releases.latest(SCHEMA)}"
        if self.hidden is not None:
            value = self.hidden
        elif front is not None and (theirs := front.trainer_default(name)) is not NotImplemented:
            value, note = theirs, f"{front.title}'s default"
        elif own is not None:
            value, note = own.value, "the train script's own default"
        # A DeepSpeed config has a key of this name too.
        taken = name == "gradient_accumulation_steps" and not self.dashes
        # A front end's job may state the name in vain.
        taken |= front is not None and name in self.draft.settings and self.draft.settings[name].stated
        setting = self.draft.default(self.dashes + name, value, note, overrules=taken)
        setting.schema_key = name
        return setting

    def value(self, name: str) -> Any:
        return self[name].value

    def is_set(self, name: str) -> bool:
        """Whether the job, or its script, gives the argument a value that is not off or empty."""
        is_given = name in self.stated or name in self.program.defaults
        if not is_given and self.front_end is not None and self.hidden is None:
            is_given = self.front_end.trainer_default(name) is not NotImplemented
        value = self.value(name) if is_given else None
        return isinstance(value, Unknown) or bool(value)

    def ignore(self, note: str, *names: str) -> None:
        for name in names:
            if name in self.settings and not self.settings[name].keys:
                self.draft.mark(self.settings[name], "inert", note)

    def link(self, key: PlanKey, *names: str) -> None:
        self.draft.link(key, *(self.settings[name] for name in names if name in self.settings))

    @property
    def release(self) -> str | None:
        return self.draft.release

    def _bind(self, each: StatedArgument) -> None:
        name, front = each.name, self.front_end
        if front is not None and not each.field:
            if name in front.shadowed:
                self.foreign[name] = each
                return
            if (
                each.words == []
                and front.defaults.get(switch := name.removeprefix("no_")) is True
                and switch != name
            ):
                name, each = switch, each._replace(value=False, words=None, field=switch)
            name = front.renames.get(name, name)
        is_declared = self.program.declares(name) or (front is not None and name in front.defaults)
        if key_of(name) is None and each.words is not None and not is_declared:
            negated = key_of(name.removeprefix("no_"))
            if negated is not None and negated.default is True:
                name, each = negated.name, each._replace(value=False, words=None)
            else:
                name, each = self._unabbreviated(name, each)
        key = key_of(name)
        if key is None:
            self.foreign[name] = each
            return
        if each.words and each.words[1:] and "list" not in key.type:
            self.loose += [word.value for word in each.words[1:] if isinstance(word.value, Unknown)]
            first = each.words[0]
            each = each._replace(
                value=first.value if first.condition is None else first.condition, words=[first]
            )
        earlier = self.stated.get(name)
        if earlier is not None and earlier.spelling != each.spelling:
            setting = self.draft.state(earlier.spelling, earlier.value, earlier.position, schema_key=name)
            self.draft.mark(setting, "inert", f"{each.spelling} comes later and overrides it")
        self.stated[name] = each

    def _unabbreviated(self, name: str, each: StatedArgument) -> tuple[str, StatedArgument]:
        """argparse takes any start of a flag that only one flag has."""
        release, text = self.draft.release, self.program.text
        longer = [
            full
            for full in schema(SCHEMA).child_names("")
            if full.startswith(name) and (release is None or schema(SCHEMA)[full].exists_in(release))
        ]
        if len(longer) != 1 or not each.spelling.startswith("--") or "allow_abbrev=False" in text:
            return name, each
        full = longer[0]
        if re.search(
            rf"(?m)^\s+(?!{full}\b){re.escape(name)}\w*\s*:", text
        ):  # one of the script's own fields
            return name, each
        is_switch = "bool" in schema(SCHEMA)[full].type.split("|")
        if is_switch and isinstance(each.value, str) and not isinstance(truth(each.value), bool):
            return name, each  # `--split train` would be no value for --split_batches
        if full[len(name)] != "_" or len(name) >= _SHORTEST_ABBREVIATION:
            return full, each
        # Whole words may as well name a flag of the script's own, in code that is not in sight.
        if full in self.spelt_out or not decides_training(full) or self.front_end is not None:
            return name, each
        reason = f"{each.spelling} may be short for --{full}, or the train script's own argument"
        return full, each._replace(value=Unknown(reason, each.position), words=None)

    def _typed(self, key: Key, each: StatedArgument) -> Any:
        value, kinds = each.value, key.type.split("|")
        if isinstance(value, Unknown) or value is None:
            return value
        if isinstance(value, str) and "dict" in kinds and value.lstrip().startswith("{"):
            return value if key.name == "deepspeed" else _inline(value, each.position)
        if kinds == ["bool"] or (key.name == "fsdp" and isinstance(value, bool)):
            is_slip = _is_slip(value, ("true", "false"))
            return self._checked(each, truth(value), isinstance(truth(value), bool), "true or false", is_slip)
        if kinds in (["int"], ["float"]):
            number = _number(value, kinds[0] == "int" and each.words is not None)
            if (
                number is None
                and key.name != "warmup_steps"
                and key.past
                and "float" in schema(SCHEMA)[key.name].type
            ):
                number = _number(value, False)
            wanted = "a whole number" if kinds == ["int"] else "a number"
            is_fraction = _number(value, False) is not None and "float" not in schema(SCHEMA)[key.name].type
            return self._checked(each, number, number is not None, wanted, is_fraction)
        if key.choices:
            known = schema(SCHEMA)[key.name]
            choices = {choice for release in known.releases for choice in known.at(release).choices}
            valid, wanted = str(value) in choices, f"one of the Trainer's, such as {key.default}"
            return self._checked(each, value, valid, wanted, not valid and _is_slip(value, choices))
        return value

    def _checked(self, each: StatedArgument, value: Any, valid: bool, wanted: str, is_sure: bool) -> Any:
        """Unless `is_sure`, a wrong value may be a placeholder, or one that the script's own class takes."""
        if valid:
            return value
        message = f"{each.spelling} is {each.value!r:.40}, which is not {wanted}"
        is_sure = is_sure and each.words is not None and not self.program.declares(each.name)
        self.draft.report(
            "error" if is_sure else "warning",
            "invalid-value",
            message,
            each.position,
            "Correct it.",
            about=(each.spelling,),
        )
        return Unknown(message, each.position)

    def _release_of_spellings(self, newest: str) -> str | None:
        """The newest release with all of the arguments; of those, one that deprecates fewest."""
        keys = [schema(SCHEMA)[name] for name in self.stated if not self.program.declares(name)]
        gone = [key for key in keys if key.until and not (newest and key.exists_in(newest))]
        if not gone:
            return newest or None
        having = [each for each in releases.known(SCHEMA) if all(key.exists_in(each) for key in keys)]
        # Where no release has them all, the job's program keeps an old name alive.
        having = having or [each for each in releases.known(SCHEMA) if all(k.exists_in(each) for k in gone)]
        if not having:
            return newest or None
        release = min(having[::-1], key=lambda each: sum("deprecated" in key.at(each).marks for key in gone))
        oldest = min(gone, key=lambda key: releases.order(SCHEMA, key.until or ""))
        each = self.stated[oldest.name]
        message = f"read as transformers {release}, since the latest release has no {each.spelling}"
        hint = "To use another release, give --from huggingface@RELEASE."
        self.draft.report("info", "release", message, each.position, hint)
        return release

    def _doubt_degree(self, each: StatedArgument, setting: Setting) -> bool:
        degree = _DEGREE.fullmatch(each.name)
        if degree is None or _number(each.value, True) == 1:
            return False
        reason = (
            f"{each.spelling} is the train script's own argument, and may give several ranks the same samples"
        )
        self.draft.put(_DEGREE_KEYS[degree[1]], Unknown(reason, each.position), setting)
        return True

    def account_for(self, each: StatedArgument) -> None:
        draft, name = self.draft, each.name
        setting = draft.state(each.spelling, each.value, each.position)
        setting.is_own = True
        if each.words and each.words[1:] and each.spelling not in PLACES:  # a blend has several paths
            self.loose += [word.value for word in each.words[1:] if isinstance(word.value, Unknown)]
        length = _number(each.value, True) if name in SEQUENCE_NAMES else None
        meant = None if self.program.declares(name) else _meant(name)
        if length is not None and length > 0 and not draft.has("model.sequence"):
            draft.put("model.sequence", length, setting)
        elif self._doubt_degree(each, setting):
            return
        elif meant is not None:
            draft.mark(setting, "unknown", "not an argument of the Trainer")
            message = f"{each.spelling} is not an argument of the Trainer"
            hint = f"Did you mean {each.spelling[: -len(name)]}{meant}?"
            draft.report("warning", "unknown-setting", message, each.position, hint, about=(each.spelling,))
        elif _UPDATES.search(name) and truth(each.value) is not False:
            draft.mark(setting, "unknown", "the train script's own argument, which may change the updates")
            message = (
                f"{each.spelling} is the train script's own argument, and cfgx did not read how it affects "
                "training"
            )
            draft.assume(message, each.position, "Carry it over by hand.", about=keys_suggested_by(name))
        else:
            draft.mark(setting, "outside", "an argument of the train script, not of the Trainer")


def _meant(name: str) -> str | None:
    """The argument that `name` is one or two keystrokes away from."""
    from difflib import SequenceMatcher

    for key in schema(SCHEMA).children("") if len(name) > 7 else ():
        near = abs(len(key.name) - len(name)) <= 2 and (
            key.name[:3] == name[:3] or key.name[-4:] == name[-4:]
        )
        if near and SequenceMatcher(None, name, key.name).ratio() >= 0.92:
            return key.name
    return None


def _is_slip(value: Any, words: Iterable[str]) -> bool:
    """Whether `value` is one of `words` with a letter missing, added or out of place, and no other word."""
    text = str(value).lower()
    if not text.replace("_", "").isalpha():
        return False

    def without_one(word: str) -> set[str]:
        return {word[:index] + word[index + 1 :] for index in range(len(word))}

    return any(
        text in without_one(word)
        or word in without_one(text)
        or (text != word and sorted(text) == sorted(word))
        for word in words
    )


def _number(value: Any, whole: bool) -> int | float | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
        if re.fullmatch(r"\s*[-+]?[\d_]+\s*", str(value)):
            return int(value)
        return None if whole or not math.isfinite(number) else number
    except (ValueError, OverflowError):
        return None


def _inline(text: str, position: Position | None) -> Table | Unknown:
    from cfgx.base.findings import CfgxError
    from cfgx.syntax import hjson

    where = position or Position("")
    try:
        table = hjson.loads(text, where.path, first_line=where.line)
    except CfgxError as error:
        return Unknown(error.finding.message, position)
    # The Trainer turns text that is a plain number into that number.
    table.update(
        {k: float(v) for k, v in table.items() if isinstance(v, str) and re.fullmatch(r"\d+\.?\d*", v)}
    )
    return table
