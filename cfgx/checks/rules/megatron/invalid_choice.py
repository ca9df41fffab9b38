"""A flag's value is not among the choices of the job's release.

The choices are case-sensitive, and Megatron-DeepSpeed spells some of them differently. There is no
`--optimizer adamw`, because Megatron's `adam` is AdamW already.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, as_list, megatron_rule
from cfgx.editing.changes import Set
from cfgx.translator.megatron.release import is_common, works_in
from cfgx.translator.megatron.spellings import current_choice


@megatron_rule(
    "error", example("--optimizer adamw", "--optimizer adam"), settings=("--optimizer",), fixable=True
)
def check(view: MegatronView) -> Iterator[Problem]:
    for flag in view.args.flags:
        if flag.key is None or not is_common(flag) or not works_in(flag, view.release):
            continue
        key = flag.key.at(view.release)
        choices = [str(choice) for choice in key.choices]
        for value in as_list(flag.value) if key.nargs != 0 else ():
            text = str(value)
            if not choices or not isinstance(value, str | int) or text in choices:
                continue
            plain = "adam" if text.lower() == "adamw" else text.lower()
            meant = next((c for c in choices if c.lower() == plain), current_choice(key, text))
            if view.has_own_parser and not (meant and meant.lower() == text.lower()):
                continue
            certain = view.args.parser_is_known
            yield Problem(
                f"{flag.name} {text:.40} is not a choice in {view.title}",
                flag.position,
                f"Write {meant}." if meant else f"The choices are {', '.join(choices)}.",
                (Set(flag.name, meant),) if meant and certain and text == flag.value else (),
                "error" if certain else "warning",
                about=(flag.name,),
            )
