"""Which release a command line was written for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from cfgx.frameworks import megatron
from cfgx.schemas import releases
from cfgx.schemas.keys import schema
from cfgx.translator.assumptions import keys_suggested_by
from cfgx.translator.draft import Draft
from cfgx.translator.megatron.flags import MegatronFlag

LATEST = releases.latest("megatron")
_LATER_SPELLINGS = ("--micro-batch-size", "--tensor-model-parallel-size")


def works_in(flag: MegatronFlag, release: str) -> bool:
    if flag.key is not None and flag.key.name in megatron.ONLY_PARSED:
        return release in megatron.releases_with(megatron.ONLY_PARSED[flag.key.name])
    return flag.key is not None and flag.key.exists_in(release, flag.spelling)


def parses_in(flag: MegatronFlag, release: str) -> bool:
    """Whether that release runs with the flag, though it may ignore it."""
    return works_in(flag, release) or (
        flag.spelling == "--rampup-batch-size" and megatron.PARSES_RAMPUP.holds_in(release)
    )


def releases_for(flags: Sequence[MegatronFlag]) -> frozenset[str]:
    """The releases that run with all these flags, going by the flags alone."""
    found = frozenset((*releases.known("megatron"), releases.MDS))
    for flag in flags:
        if flag.key is not None and flag.key.name in megatron.ONLY_PARSED:
            found &= {release for release in found if parses_in(flag, release)}
        elif flag.key is not None:
            found = found.intersection(flag.key.releases)
    return found


def is_common(flag: MegatronFlag) -> bool:
    """Whether the flag belongs to the parser that all of Megatron's programs share."""
    return flag.key is not None and "entry-point" not in flag.key.marks


def choose_release(draft: Draft, flags: Sequence[MegatronFlag], pin: str | None) -> str:
    """The pin, else the newest release in which the most flags work."""
    names = {flag.spelling for flag in flags}
    first = names.isdisjoint(_LATER_SPELLINGS) and not names.isdisjoint(megatron.FIRST_SPELLINGS)
    if "--deepspeed" in names and not first:
        return releases.MDS
    if pin is not None:
        release = releases.resolve("megatron", pin)
    else:
        line = (releases.MDS, *releases.known("megatron"))
        alike = [each for each in line if megatron.HAS_FIRST_SPELLINGS.holds_in(each) == first]
        release = _best_fit(draft, flags, alike)
    if megatron.COMPLETES_FLAGS.holds_in(release) or (first and pin is None):
        _expand_prefixes(flags)
    return release


def _best_fit(draft: Draft, flags: Sequence[MegatronFlag], candidates: Sequence[str]) -> str:
    common = list({flag.spelling: flag for flag in flags if is_common(flag)}.values())
    dated = [flag for flag in common if not works_in(flag, LATEST)]
    if not dated:
        return LATEST
    fits = Counter(release for flag in common for release in candidates if works_in(flag, release))
    best = max(reversed(candidates), key=fits.__getitem__)
    if evidence := [flag for flag in dated if works_in(flag, best)]:
        title = "Megatron-DeepSpeed" if best == releases.MDS else f"Megatron {best}"
        names = ", ".join(flag.name for flag in evidence[:3])
        draft.assume(
            f"read as {title}, based on {names}",
            evidence[0].position,
            "To use another release, write the dialect as megatron@RELEASE.",
            about=keys_suggested_by(names),
        )
    return best


def _expand_prefixes(flags: Sequence[MegatronFlag]) -> None:
    """The first release let argparse complete a flag from its beginning."""
    strangers = [flag for flag in flags if flag.key is None]
    release = megatron.COMPLETES_FLAGS.until
    names = [key.name for key in schema("megatron") if key.exists_in(release)] if strangers else []
    for flag in strangers:
        matches = [name for name in names if name.startswith(flag.name)]
        if len(matches) == 1:
            flag.respell(matches[0])
