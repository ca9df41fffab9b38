"""Megatron's `args`, as its parser would fill it: the last repeat wins, and the rest are defaults."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.job.forms import Form
from cfgx.schemas import releases
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.syntax.shell import Word
from cfgx.translator.assumptions import keys_suggested_by
from cfgx.translator.draft import Draft
from cfgx.translator.megatron.flags import MegatronFlag, convert, cut_words, effect_of
from cfgx.translator.megatron.release import is_common, parses_in
from cfgx.translator.partial import Partial
from cfgx.translator.reading import Role, Setting

_ROUNDS_BATCH = "--decrease-batch-size-if-needed"
"""It changes only a batch that does not divide, which is reported, so a log need not show it."""


class MegatronArguments:
    """A job's flags with the values that Megatron's parser gives them, each recorded as a setting.

    Flags are asked for by their name in the schema. With `hidden`, no value is known.
    With `parser_is_known`, the release is pinned and the program adds no flag that cannot be seen.
    """

    def __init__(
        self,
        draft: Draft,
        flags: Sequence[MegatronFlag],
        loose: Sequence[Word],
        release: str,
        hidden: Unknown | None = None,
        *,
        pinned: bool = False,
        parser_is_known: bool = False,
    ) -> None:
        self.draft = draft
        self.release = release
        self.loose = list(loose)
        self.hidden = hidden
        self.pinned = pinned
        self.parser_is_known = parser_is_known
        self.is_fork = not all(is_common(flag) and parses_in(flag, release) for flag in flags)
        self.overridden: list[tuple[MegatronFlag, MegatronFlag]] = []
        """Each flag that a later one overrides, and that later one."""
        self._followed: dict[int, MegatronFlag] = {}
        self.form: Form | None = None
        """The log that the flags come from, which may leave some of them out."""
        self.states_model = True
        """Whether the flags describe the model. A front end takes it from the model's own files."""
        self._winners: dict[str, MegatronFlag] = {}
        for flag in flags:
            self._bind(flag)
        for flag in self.flags:
            draft.state(flag.name, _shown(flag), flag.position, schema_key=flag.spelling)
        self._report_loose_words()

    @property
    def flags(self) -> list[MegatronFlag]:
        return list(self._winners.values())

    @property
    def is_mds(self) -> bool:
        return self.release == releases.MDS

    @property
    def has_unknown_words(self) -> bool:
        """Whether a word that is not known may hold further flags."""
        spare = [
            word for flag in self.flags for word in flag.words[1:] if flag.spelling != "--rampup-batch-size"
        ]
        return any(isinstance(word.parts[0], Unknown) for word in [*self.loose, *spare] if word.parts)

    def flag(self, name: str) -> MegatronFlag | None:
        """The flag that decides what `name` would set."""
        key = schema("megatron").get(name)
        return self._winners.get(key.dest if key else name)

    def first(self, *names: str) -> str:
        """The first of these spellings that is stated, else the first."""
        return next((name for name in names if self.flag(name)), names[0])

    def value(self, name: str) -> Any:
        """The value, None where there is none. For a switch: whether it is in effect."""
        key, flag = schema("megatron").get(name), self.flag(name)
        if self.hidden is not None:
            return self.hidden
        if key is None:
            return flag.value if flag else None
        if flag is None and self.form and self.form.leaves_out(key.dest) and name != _ROUNDS_BATCH:
            return self.form.unseen
        if key.nargs != 0:
            return flag.value if flag else key.default_in(self.release)
        if flag is None or flag.key is None:
            return key.default_in(self.release) == effect_of(key, name)
        if isinstance(flag.value, Unknown):
            return flag.value
        return effect_of(flag.key, flag.spelling) == effect_of(key, name)

    def need(self, name: str) -> Any:
        """The value, or an Unknown where there is none."""
        value = self.value(name)
        return Unknown(f"the job does not state {name}") if value is None else value

    def setting(self, name: str) -> Setting:
        flag = self.flag(name)
        return self.draft.settings[flag.name] if flag else self.draft.default(name, self.value(name))

    def stated(self, *names: str) -> list[Setting]:
        return [self.setting(name) for name in names if self.flag(name)]

    def behind(self, *names: str) -> list[Setting]:
        """The settings that a value comes from: the stated ones, else the default of the first."""
        return self.stated(*names) or [self.setting(names[0])]

    def take(self, key: PlanKey, *names: str) -> Any:
        name = self.first(*names)
        return self.draft.put(key, self.need(name), self.setting(name))

    def mark(self, role: Role, note: str, *names: str) -> None:
        for setting in self.stated(*names):
            self.draft.mark(setting, role, note)

    def position(self, *names: str) -> Position | None:
        return next((setting.position for setting in self.stated(*names)), None)

    def refuse(
        self, code: str, message: str, position: Position | None, hint: str, *, about: tuple[str, ...] = ()
    ) -> None:
        """Report what Megatron refuses. A fork may well accept it, so there it is only a warning."""
        self.draft.report("warning" if self.is_fork else "error", code, message, position, hint, about=about)

    def unread(self, pattern: str) -> Unknown | None:
        """An unknown word among the flags whose variable is named for what `pattern` matches."""
        named = [word for word in self.loose if re.search(pattern, word.shown, re.IGNORECASE)]
        return first_unknown(word.value for word in named)

    def _bind(self, flag: MegatronFlag) -> None:
        key = flag.key.at(self.release) if flag.key and is_common(flag) else None
        if key is not None:
            rest = cut_words(flag, key)
            self.loose += rest
            self._followed |= {id(word): flag for word in rest}
            if key.name == "--step-batch-size-schedule":
                self._rejoin(flag)
        try:
            flag.value = convert(flag, key)
        except ValueError as complaint:
            flag.value = Unknown(f"{flag.name} {complaint}", flag.position)
            self.refuse(
                "invalid-flag-value",
                flag.value.reason,
                flag.position,
                "Correct the value.",
                about=(flag.name,),
            )
        earlier = self._winners.pop(flag.dest, None)
        repeats = earlier is not None and (earlier.spelling, earlier.value) == (flag.spelling, flag.value)
        if flag.condition is not None and not repeats:
            flag.value = first_unknown([flag.condition, flag.value, earlier and earlier.value])
        elif earlier is not None and not repeats:
            self.overridden.append((earlier, flag))
            name = f"{earlier.name} (overridden)"
            while name in self.draft.settings:
                name += "'"
            setting = self.draft.state(name, _shown(earlier), earlier.position, schema_key=earlier.spelling)
            self.draft.mark(
                setting, "inert", f"{flag.name} comes later, at {flag.position}, and overrides it"
            )
        self._winners[flag.dest] = flag

    def _rejoin(self, flag: MegatronFlag) -> None:
        """An array that is expanded without quotes splits the schedule; it is read as it was meant."""
        pieces = [word for word in self.loose if re.fullmatch(r"[\w.]+:\w+", word.shown)]
        if pieces and flag.texts:
            self.loose = [word for word in self.loose if word not in pieces]
            flag.words = [Word((" ".join(word.shown for word in [*flag.words, *pieces]),), flag.position)]
            message = f"the shell splits the value of {flag.name}, so Megatron's parser fails on it"
            self.refuse("stray-word", message, flag.position, 'Quote it, also as "${ARRAY[@]}".')

    def _report_loose_words(self) -> None:
        stopped: set[object] = set()  # one finding for all that follows one flag
        for word in self.loose:
            value, cause = word.value, self._followed.get(id(word), word.position)
            if isinstance(value, Unknown):
                hint = f"Give --set {value.inputs[0]}=VALUE if it does." if value.inputs else ""
                shown = word.shown[:60]
                self.draft.assume(
                    f"cfgx assumes that {shown} adds no flag",
                    word.position,
                    hint,
                    about=keys_suggested_by(shown),
                )
            elif value.strip() and cause not in stopped:
                stopped.add(cause)
                self._report_stray(word, value)

    def _report_stray(self, word: Word, text: str) -> None:
        message = f"{text!r:.60} belongs to no flag, so Megatron's parser fails on it"
        hint = "Check the quoting, and the spaces around each line continuation."
        flag = self._followed.get(id(word))
        about = (flag.name,) if flag else ()
        if flag is not None and flag.key is not None:
            is_switch = flag.key.at(self.release).nargs == 0
            taken = "no value" if is_switch else "no further value"
            message = f"{flag.name} takes {taken}, so Megatron's parser fails on {text!r:.60}"
            hint = (
                f"A boolean flag is on when it is present, and off when it is absent. {hint}"
                if is_switch
                else hint
            )
        certain = self.parser_is_known and word.condition is None and not self.has_unknown_words
        self.draft.report(
            "error" if certain else "warning", "stray-word", message, word.position, hint, about=about
        )


def _shown(flag: MegatronFlag) -> Any:
    """A path with an unknown part is still worth showing; a number is not."""
    textual = flag.key is None or flag.key.type == "str"
    partial = any(isinstance(part, str) for word in flag.words for part in word.parts)
    if isinstance(flag.value, Unknown) and textual and partial and flag.condition is None:
        return Partial(" ".join(word.shown for word in flag.words), flag.words)
    return flag.value
