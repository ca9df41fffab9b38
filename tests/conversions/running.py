"""Converting a job as `cfgx convert` does, and smoke runs that do not repeat what they already know."""

import json
from pathlib import Path
from typing import NamedTuple

import cfgx
from cfgx.api.converting import Conversion
from cfgx.api.verifying import native_of
from cfgx.smoke.options import SmokeOptions
from cfgx.smoke.verify import Session
from tests.conversions.sources import save

GENERATED = SmokeOptions(target_is_generated=True)


class Pair(NamedTuple):
    source: dict
    target: dict


def convert(job, target: str, folder: Path) -> Conversion:
    path = save(job, folder / "source")
    return cfgx.convert(path, target, output=folder / target, force=True, verify=False)


def pair(conversion: Conversion) -> Pair:
    assert conversion.target is not None, [finding.message for finding in conversion.findings]
    return Pair(native_of(conversion.source), native_of(conversion.target))


def changed(conversion: Conversion) -> list[str]:
    """The keys of the Plan at which the ledger says that training differs."""
    rows = [row for row in conversion.ledger if row.fate == "changed"]
    return sorted({key for row in rows for key in row.keys or [row.setting]})


def reasons(verdict) -> list[str]:
    return [finding.message for finding in verdict.findings()]


class _Remembering:
    """A worker that runs a task once. What a task imports is part of it, wherever the files lie."""

    def __init__(self, worker, results):
        self._worker, self._results = worker, results

    @property
    def gpus(self):
        return self._worker.gpus

    def full_size(self, native, horizon=None):
        return self._once(self._worker.full_size, native, horizon)

    def miniature(self, native, mini, facts):
        return self._once(self._worker.miniature, native, mini, facts)

    def start(self, *arguments):
        return self._worker.start(*arguments)  # it writes a run's folder, so it cannot be remembered

    def _once(self, run, native, *arguments):
        imported = {
            key: {path.name: path.read_text() for path in Path(native[key]).parent.glob("*.*")}
            for key in ("module", "entry")
            if native.get(key)
        }
        key = json.dumps([native | imported, repr(arguments), self.gpus], sort_keys=True)
        if key not in self._results:
            self._results[key] = run(native, *arguments)
        return self._results[key]


class SharingSession(Session):
    """Runs a source once for all of its targets, on the processes of another session."""

    def __init__(self, processes: Session) -> None:
        super().__init__(GENERATED)
        self._processes, self._results = processes, {}

    def facts(self, pair: Pair):
        """What each framework says of its job at full size."""
        return [side.facts for side in self._full_size(*pair, GENERATED)]

    def _worker(self, side, native, options):
        worker, lock = self._processes._worker(side, native, options)
        return _Remembering(worker, self._results), lock

    def _judge(self, sides, options, *, miniatures):
        return self._processes._judge(sides, options, miniatures=miniatures)
