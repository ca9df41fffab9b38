"""Change each Megatron flag and config.json key in turn, and check every claim that nothing changed.

    python -m scripts.model_sweep                    build the real models that results.tsv has no row for
    python -m scripts.model_sweep --again            build all of them
    python -m scripts.model_sweep --only=--moe-      the changes that match a regular expression
    python -m scripts.model_sweep --refresh          first ask the frameworks for their flags and keys

A change survives if `diff` calls it the same as the unchanged job or as that job's port, or if it converts
without an error to the same files. `verify` passes no other change. For each survivor the two real models
have to agree, or the framework has to refuse the change. Exits 1 otherwise.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cfgx.api.comparing import compare_readings
from cfgx.api.converting import translate
from cfgx.base.findings import CfgxError
from cfgx.memory.hardware import Hardware
from cfgx.runtime import environment
from cfgx.translator.reading import Reading
from cfgx.translator.write import write_job
from scripts.model_sweeping import changes
from scripts.model_sweeping.by_reading import reason_for
from scripts.model_sweeping.changes import Change

ROOT = Path(__file__).parents[1]
RESULTS = changes.INPUTS.with_name("results.tsv")
ENVIRONMENTS = {"megatron": "frameworks", "4": "frameworks", "5": "huggingface"}
AGREEING = ("unread", "agrees", "refused")
"""`unread` is a flag that leaves the configs of the model and of the loss as they were."""

Results = dict[tuple[str, str], str]
"""The real framework's verdict, by the change and its base."""


class Claims:
    """What cfgx says of the changes of one job."""

    def __init__(self, base: Change) -> None:
        self._target = "huggingface" if base.side == "megatron" else "megatron"
        self.source = base.read()
        self.port = translate(self.source, self._target, "port", (), Hardware()).target
        self._files = self._written(self.source)

    def first_of_sameness(self, change: Change) -> str | None:
        changed = change.read()
        for claim, other in (("diff", self.source), ("diff with the port", self.port)):
            if other and compare_readings(changed, other).same_training:
                return claim
        is_alike = changed.consistent and self._written(changed) == self._files
        return "convert" if is_alike and translate(changed, self._target, "port", (), Hardware()).ok else None

    def _written(self, reading: Reading) -> dict[str, str] | None:
        """Without comments, which name the flags that were left out."""
        try:
            files = write_job(reading, self._target).files
        except CfgxError:
            return None
        return {name: re.sub(r"(?m)^\s*#.*\n", "", text) for name, text in files.items()}


def survivors(base: Change, tried: Iterable[Change]) -> dict[str, tuple[Change, str]]:
    """By its name, each change that cfgx calls the same, and the claim."""
    claims = Claims(base)
    return {each.name: (each, claim) for each in tried if (claim := claims.first_of_sameness(each))}


def is_settled(change: Change, results: Results) -> bool:
    verdict = results.get((change.name, change.base))
    return verdict in AGREEING or bool(verdict and reason_for(str(change), verdict))


def load_results() -> Results:
    rows = (line.split("\t") for line in RESULTS.read_text().splitlines())
    return {(name, base): verdict for name, verdict, *bases in rows for base in bases}


def save_results(results: Results) -> None:
    rows = defaultdict(list)
    for (name, base), verdict in sorted(results.items()):
        rows[name, verdict].append(base)
    RESULTS.write_text("".join("\t".join([*row, *bases]) + "\n" for row, bases in rows.items()))


def ask(side: str, request: dict[str, Any]) -> Any:
    python = environment.install(print, ENVIRONMENTS[side])
    variables = {
        "PYTHONPATH": str(ROOT),
        "WORLD_SIZE": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "request.json").write_text(json.dumps(request))
        command = [python, "-m", "scripts.model_sweeping.real", side]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr[-4000:])
        return json.loads(Path(folder, "answer.json").read_text())


def refresh() -> None:
    found = {side: ask(side, {"configs": changes.CONFIG_BASES}) for side in ENVIRONMENTS}
    changes.INPUTS.write_text(json.dumps(found, indent=0) + "\n")


def build(side: str, pending: list[tuple[Change, list[Change]]]) -> Iterator[tuple[Change, list[str]]]:
    """Each change of each base, with the framework's verdict and its detail."""
    bases = [
        {"name": base.base, "job": base.for_the_framework(), "changed": [e.for_the_framework() for e in some]}
        for base, some in pending
        if some
    ]
    answers = ask(side, {"bases": bases}) if bases else []
    return zip((each for _, some in pending for each in some), answers, strict=True)


def sweep(side: str, only: re.Pattern[str], again: bool) -> list[str]:
    """Print the counts, store the verdicts, and return the claims that do not hold."""
    results, counts, pending, left = load_results(), Counter[str](), [], []
    for base in (each for each in changes.bases() if each.side == side):
        tried = [each for each in changes.changes_of(base) if only.search(str(each))]
        found = survivors(base, tried)
        counts.update({"changes": len(tried), "told apart": len(tried) - len(found)})
        for each in tried:
            if again or each.name not in found or not is_settled(each, results):
                results.pop((each.name, each.base), None)
        pending.append(
            (base, [each for name, (each, _) in found.items() if (name, each.base) not in results])
        )
        left += found.values()
    details = {}
    for each, (verdict, detail) in build(side, pending):
        results[each.name, each.base], details[each.name, each.base] = verdict, f"{verdict}: {detail}"
    save_results(results)
    counts.update(results[each.name, each.base] for each, _ in left)
    print(f"{side}: {', '.join(f'{count} {what}' for what, count in counts.items())}")
    return [
        f"{each}: the same by {claim}; {details[each.name, each.base]}"
        for each, claim in left
        if not is_settled(each, results)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", type=re.compile, help="is searched in 'CHANGE in BASE'")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--refresh", action="store_true")
    options = parser.parse_args()
    if options.refresh:
        refresh()
    false = [line for side in ENVIRONMENTS for line in sweep(side, options.only, options.again)]
    print("\n".join([*false, f"{len(false)} claims do not hold."]))
    return 1 if false else 0


if __name__ == "__main__":
    sys.exit(main())
