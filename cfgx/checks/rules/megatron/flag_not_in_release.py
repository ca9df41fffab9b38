"""A flag does not exist in the job's release, or is parsed and then rejected.

Megatron renames and removes flags often, and its parser stops at a flag that it does not know.
`--checkpoint-activations` is easy to miss: since 23.04 it prints a line and exits with status 0. Its
equivalent is full activation recomputation, not the `--recompute-activations` that the line suggests.

This is an error only if the release is pinned and the program is one of Megatron's own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cfgx.base.values import Unknown
from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.editing.changes import Remove, Rename, Set, SettingChange
from cfgx.frameworks import megatron
from cfgx.schemas import releases
from cfgx.translator.megatron.flags import MegatronFlag
from cfgx.translator.megatron.read_batch import RAMPUP
from cfgx.translator.megatron.release import is_common, works_in
from cfgx.translator.megatron.spellings import same_meaning

_FULL = {"--recompute-granularity": "full", "--recompute-method": "uniform", "--recompute-num-layers": 1}
_OLD_RECOMPUTE = ("--checkpoint-activations", "--activations-checkpoint-method")
_NOW_THE_RULE = (("--no-query-key-layer-scaling", True), ("--DDP-impl", "local"), ("--data-impl", "mmap"))


@megatron_rule(
    "error",
    example("--layernorm-epsilon 1e-6", "--norm-epsilon 1e-6"),
    settings=_OLD_RECOMPUTE,
    fixable=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    args = view.args
    for flag in () if view.has_own_parser else args.flags:
        if flag.key is None or not is_common(flag) or works_in(flag, view.release):
            continue
        if args.form and args.form.logged:  # A build between two releases printed it.
            continue
        if (flag.spelling == RAMPUP and view.does(megatron.PARSES_RAMPUP)) or view.program.registers(
            flag.name
        ):
            continue
        if flag.spelling not in megatron.ONLY_PARSED and view.program.definer(flag.name):
            continue
        if view.stated("--deepspeed") and flag.key.releases == (releases.MDS,):
            continue
        certain = args.parser_is_known and flag.condition is None
        hint, fix, successor = _remedy(view, flag)
        message = f"{flag.name} does not work in {view.title}"
        if successor:
            message += f", which has {successor}"
        yield Problem(
            message,
            flag.position,
            hint,
            fix if certain else (),
            "error" if certain else "warning",
            about=(flag.name,),
        )


class _Remedy(NamedTuple):
    """What to do about a flag that the release lacks."""

    hint: str
    fix: tuple[SettingChange, ...] = ()
    successor: str | None = None
    """The release's flag for the same thing."""


def _remedy(view: MegatronView, flag: MegatronFlag) -> _Remedy:
    assert flag.key is not None
    if flag.spelling in _OLD_RECOMPUTE and view.does(megatron.EXITS_ON_OLD_RECOMPUTE_FLAGS):
        wanted = dict(_FULL)
        if flag.spelling == _OLD_RECOMPUTE[1]:
            wanted["--recompute-method"] = flag.value
        hint = f"Use {' '.join(f'{name} {value}' for name, value in wanted.items())}."
        if view.stated("--checkpoint-num-layers", "--activations-checkpoint-num-layers"):
            del wanted["--recompute-num-layers"]
        if view.stated(*_FULL, "--recompute-activations") or isinstance(flag.value, Unknown):
            return _Remedy(hint, successor="--recompute-granularity")
        fix: tuple[SettingChange, ...] = (
            Remove(flag.name),
            *(Set(name, value) for name, value in wanted.items()),
        )
        return _Remedy(hint, fix, "--recompute-granularity")
    has_come = releases.at_least("megatron", view.release, flag.key.since)
    if (flag.spelling, flag.value) in _NOW_THE_RULE and has_come:
        return _Remedy("Remove it: Megatron now does this by itself.", (Remove(flag.name),))
    if same := same_meaning(flag.spelling, view.release):
        rival = view.args.flag(same)
        return _Remedy(f"Use {same}.", (Rename(flag.name, same),) if rival in (None, flag) else (), same)
    if flag.key.releases == (releases.MDS,):
        instead = f"use {flag.key.replaced_by}" if flag.key.replaced_by else "remove it"
        return _Remedy(f"Only Megatron-DeepSpeed has it; {instead}.")
    if not has_come:
        return _Remedy(f"It was added in {flag.key.since}. Upgrade Megatron, or remove it.")
    if flag.key.replaced_by:
        return _Remedy(f"Use {flag.key.replaced_by}.", successor=flag.key.replaced_by)
    return _Remedy("Remove it, or name the release that the job is for as megatron@RELEASE.")
