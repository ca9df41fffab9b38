"""Sends seeded random jobs to `check` and to a real framework, and compares who refuses what.

    python -m scripts.differential.harness deepspeed --cases 1000 --seed 1

A framework has two files here. `NAME_cases.py` defines `SUITE`, and runs beside cfgx. `NAME_oracle.py` runs
in the frameworks' interpreter. Neither may be called plain `NAME.py`, which would hide the real package.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.checks.running import run_rules
from cfgx.schemas import releases
from cfgx.translator.read import read_job


class Case(NamedTuple):
    files: Mapping[str, str]
    """Names and texts. The first is the one that is checked."""
    world_size: int | None
    extra: Any = None
    """Anything in JSON that the oracle needs besides."""
    dialect: str | None = None
    """In place of the suite's."""


class Suite(NamedTuple):
    dialect: str
    generate: Callable[[random.Random], Case]
    oracle: str
    """The name of a script in this folder."""


class Verdict(NamedTuple):
    accepted: bool
    message: str


class Outcome(NamedTuple):
    number: int
    case: Case
    real: Verdict
    ours: Verdict

    def __str__(self) -> str:
        return "\n".join(
            [
                f"--- case {self.number}, world size {self.case.world_size}",
                f"real: {self.real.message or 'accepts'}",
                f"cfgx: {self.ours.message or 'accepts'}",
                *(f"[{name}]\n{text}" for name, text in self.case.files.items()),
            ]
        )


class Report(NamedTuple):
    outcomes: list[Outcome]

    @property
    def false_errors(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.real.accepted and not each.ours.accepted]

    @property
    def missed_refusals(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.ours.accepted and not each.real.accepted]

    @property
    def agreement(self) -> float:
        return 1 - (len(self.false_errors) + len(self.missed_refusals)) / len(self.outcomes)

    @property
    def refused_share(self) -> float:
        return sum(not each.real.accepted for each in self.outcomes) / len(self.outcomes)

    def text(self, shown: int = 20) -> str:
        summary = (
            f"{len(self.outcomes)} cases, of which the framework refuses {self.refused_share:.1%}; "
            f"agreement {self.agreement:.1%}; false errors {len(self.false_errors)}; "
            f"missed refusals {len(self.missed_refusals)}"
        )
        return "\n".join([*map(str, (self.false_errors + self.missed_refusals)[:shown]), summary])


def cases_of(suite: Suite, count: int, seed: int) -> list[Case]:
    """Each case has its own stream, so that it is the same however many are drawn."""
    return [suite.generate(random.Random(f"{seed}/{number}")) for number in range(count)]


def ask_oracle(suite: Suite, python: Path | str, cases: Sequence[Case], timeout: int = 1800) -> list[Verdict]:
    """The real framework's verdicts, from one process."""
    done = subprocess.run(
        [str(python), str(Path(__file__).with_name(suite.oracle))],
        input="".join(json.dumps(case._asdict()) + "\n" for case in cases),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        env={**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        check=False,
    )
    verdicts = [Verdict(**json.loads(line)) for line in done.stdout.splitlines()]
    if len(verdicts) != len(cases):
        raise RuntimeError(f"the oracle stopped at case {len(verdicts)}:\n{done.stderr[-3000:]}")
    return verdicts


def ask_cfgx(suite: Suite, case: Case) -> Verdict:
    """Whether `check`, pinned to the installed release, finds no error."""
    dialect = case.dialect or suite.dialect
    pinned = dialect if "@" in dialect else f"{dialect}@{releases.latest(dialect)}"
    files = Files(case.files, disk=False)
    try:
        reading = read_job(next(iter(case.files)), files, dialect=pinned, world_size=case.world_size)
        findings = [each.finding for each in run_rules([reading], files)]
    except CfgxError as error:
        findings = [error.finding]
    errors = [f"{finding.code}: {finding.message}" for finding in findings if finding.severity == "error"]
    return Verdict(not errors, " | ".join(errors))


def compare(suite: Suite, python: Path | str, count: int = 1000, seed: int = 0) -> Report:
    cases = cases_of(suite, count, seed)
    judged = enumerate(zip(cases, ask_oracle(suite, python, cases), strict=True))
    return Report([Outcome(number, case, real, ask_cfgx(suite, case)) for number, (case, real) in judged])


def main() -> int:
    from cfgx.runtime import environment

    parser = argparse.ArgumentParser(description="Compare `check` with a real framework on random jobs.")
    parser.add_argument("framework", help="NAME, for the file NAME_cases.py")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=20, help="how many disagreements to print")
    options = parser.parse_args()
    suite = import_module(f"scripts.differential.{options.framework}_cases").SUITE
    report = compare(suite, environment.install(print), options.cases, options.seed)
    print(report.text(options.show))
    return int(report.agreement < 0.99)


if __name__ == "__main__":
    sys.exit(main())
