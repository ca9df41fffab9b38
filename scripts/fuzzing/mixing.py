"""Makes a case from its name alone, so that any one can be run again."""

from __future__ import annotations

from pathlib import Path
from random import Random

from scripts.fuzzing import mutations
from scripts.fuzzing.bombs import BOMBS
from scripts.fuzzing.cases import EXAMPLES, Case, conversions, jobs_in, rule_examples
from scripts.fuzzing.grammars import generated

_SPOILERS = {
    "values": mutations.with_odd_values,
    "settings": mutations.with_odd_settings,
    "edits": mutations.edited,
    "options": mutations.with_odd_options,
}
KINDS = (*_SPOILERS, "grammar")
# Grammar cases are the quickest, and odd values reach the most code.
_MIX = (*KINDS, "values", "values", "settings", "grammar", "grammar")


def names(seed: int, count: int, kinds: tuple[str, ...] = _MIX) -> list[str]:
    return [f"{kinds[number % len(kinds)]}-{seed}-{number}" for number in range(count)]


class Maker:
    def __init__(self, folder: Path | None = None) -> None:
        jobs = jobs_in(folder or EXAMPLES)
        self._pools = [jobs] if folder else [jobs, conversions(jobs), *[rule_examples()] * 2]

    def __call__(self, name: str) -> Case:
        random, kind = Random(name), name.partition("-")[0]
        if name in BOMBS:
            return BOMBS[name]
        if kind == "grammar":
            return generated(random)
        case = random.choice(random.choice(self._pools))
        return _SPOILERS[kind](random, case._replace(world_size=case.world_size or random.choice([None, 8])))
