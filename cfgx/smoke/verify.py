"""Running two jobs on their frameworks, at full size and in miniature."""

from __future__ import annotations

import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from cfgx.base.findings import CfgxError
from cfgx.runtime import environment
from cfgx.runtime.drivers import devices, layout
from cfgx.runtime.drivers.catalog import drivers
from cfgx.runtime.drivers.protocol import Miniature, Result, Start
from cfgx.runtime.worker import Worker
from cfgx.smoke import hopping, judging_hops, judging_models, starting
from cfgx.smoke.judging import Side, judge
from cfgx.smoke.options import SmokeOptions, prepared
from cfgx.smoke.results import Verification, not_run
from cfgx.translator.driver_input import DriverInput

Progress = Callable[[str], None]
Each = TypeVar("Each")
Made = TypeVar("Made")
SIDES = ("source", "target")
_OPEN_HORIZON = 100_000  # steps, for a script's scheduler that states no end


def _silent(message: str) -> None:
    pass


def verify_sides(
    source: DriverInput,
    target: DriverInput,
    options: SmokeOptions | None = None,
    progress: Progress = _silent,
    hop: hopping.Hop | None = None,
) -> Verification:
    """Whether two jobs train the same. `progress` is called with short phrases, from other threads too.

    The status is "not-run" where the frameworks are not installed. Ctrl-C raises CfgxError.
    """
    with Session(options, progress) as session:
        return session.verify(source, target, hop=hop)


def verify_at_full_size(
    pairs: Sequence[tuple[DriverInput, DriverInput]],
    options: SmokeOptions | None = None,
    progress: Progress = _silent,
) -> list[Verification]:
    """The first stage alone, for many pairs: each framework is imported once."""
    with Session(options, progress) as session:
        return session.verify_at_full_size(pairs)


class Session:
    """Any number of verifications, which share the drivers' processes. Use it as a context manager."""

    def __init__(self, options: SmokeOptions | None = None, progress: Progress = _silent) -> None:
        self._options = options or SmokeOptions()
        self._progress = progress
        self._folder = Path(tempfile.mkdtemp(prefix="cfgx-verify-"))
        self._workers: dict[tuple[Path, str, str], tuple[Worker, threading.Lock]] = {}
        self._guard = threading.Lock()
        self._threads = ThreadPoolExecutor(len(SIDES))
        self._keep_logs = False
        self._closed = False

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        self._keep_logs |= interrupted
        self.close()
        if interrupted:
            raise CfgxError(
                "interrupted", f"the smoke run was interrupted, and its processes ended. Logs: {self._folder}"
            ) from None

    def close(self) -> None:
        with self._guard:
            self._closed = True
        for worker, _ in self._workers.values():
            worker.stop()
        self._threads.shutdown(cancel_futures=True)
        for worker, _ in self._workers.values():
            worker.close()
        if not self._keep_logs:
            shutil.rmtree(self._folder, ignore_errors=True)

    def verify(
        self,
        source: DriverInput,
        target: DriverInput,
        options: SmokeOptions | None = None,
        hop: hopping.Hop | None = None,
    ) -> Verification:
        """`options` replaces the session's for this pair. With `hop`, a checkpoint is moved too."""
        options = options or self._options
        if reason := _obstacle(source, target, options):
            return not_run(reason)
        self._progress("importing the frameworks and checking both jobs at full size")
        sides = self._full_size(source, target, options)
        if sides[0].facts and sides[1].facts:
            shared = layout.share([side.full for side in sides])
            shared.own_model = judging_models.agree(*sides)
            _even_out_if_only_recut(sides, shared)
            self._both(lambda side: self._miniatures(side, shared, options), sides)
            if "job" in source and "job" in target:
                start = partial(self._start, options)
                starting.start_jobs(sides, start, self._both, self._folder, execute=options.execute)
        verdict = self._judge(sides, options, miniatures=True)
        if hop and verdict.status in ("passed", "partial"):
            self._hop(hop, sides, options, verdict)
        return verdict

    def compare_models(self, source: DriverInput, target: DriverInput) -> Verification:
        """The first stage alone, with the two jobs' own models up to their logits."""
        if reason := _obstacle(source, target, self._options):
            return not_run(reason)
        return self._judge(self._full_size(source, target, self._options), self._options, miniatures=False)

    def verify_at_full_size(self, pairs: Sequence[tuple[DriverInput, DriverInput]]) -> list[Verification]:
        verdicts = []
        for number, (source, target) in enumerate(pairs, 1):
            self._progress(f"checking pair {number} of {len(pairs)} at full size")
            if reason := _obstacle(source, target, self._options):
                verdicts.append(not_run(reason))
            else:
                sides = self._full_size(source, target, self._options, with_models=False)
                verdicts.append(self._judge(sides, self._options, miniatures=False))
        return verdicts

    def read_back(self, native: DriverInput, horizon: int | None = None) -> Result:
        """One job at full size, with any Python that it names imported: its facts and its rates."""
        worker, lock = self._worker("target", native, self._options)
        with lock:
            result = worker.full_size(native, horizon)
        self._keep_logs |= result.outcome != "done"
        return result

    def _both(self, work: Callable[[Each], Made], items: Sequence[Each]) -> list[Made]:
        return [future.result() for future in [self._threads.submit(work, item) for item in items]]

    def _worker(self, side: str, native: DriverInput, options: SmokeOptions) -> tuple[Worker, threading.Lock]:
        """Two sides of one framework take turns on one process: that is quicker than a second import."""
        python = _python(side, native, options)
        assert python is not None
        key = (python, native["driver"], options.device)
        with self._guard:
            if self._closed:
                raise KeyboardInterrupt
            if key in self._workers and self._workers[key][0].broken:
                self._workers.pop(key)[0].close()
            if key not in self._workers:
                folder = Path(tempfile.mkdtemp(prefix=f"{native['driver']}-", dir=self._folder))
                worker = Worker(python, key[1], folder, device=options.device, progress=self._progress)
                self._workers[key] = worker, threading.Lock()
            return self._workers[key]

    def _full_size(
        self, source: DriverInput, target: DriverInput, options: SmokeOptions, *, with_models: bool = True
    ) -> list[Side]:
        natives = dict(zip(SIDES, prepared(source, target, options), strict=True))
        for native in () if with_models else natives.values():
            del native["compares_model"]

        def check(name: str, horizon: int | None = None) -> Side:
            def run(where: SmokeOptions) -> Result:
                worker, lock = self._worker(name, natives[name], where)
                with lock:
                    worker.timeout = options.timeout
                    return worker.full_size(natives[name], horizon)

            on_cpu = partial(run, options._replace(device="cpu"))
            full = devices.full_size(run(options), on_cpu, strict=options.device != "auto")
            return Side(name, natives[name], full)

        sides = self._both(check, SIDES)
        facts = [side.facts for side in sides if side.facts]
        # A side that does not state its length is read for as long as the other one runs.
        lengths = [each.steps for each in facts if each.steps]
        lengths = lengths or [each.schedule_steps for each in facts if each.schedule_steps]
        if not lengths and any(side.native.get("scheduler") for side in sides):
            lengths = [_OPEN_HORIZON]
        for index, side in enumerate(sides):
            if lengths and side.facts and not side.facts.steps and 0 < side.full.horizon != max(lengths):
                sides[index] = check(side.name, max(lengths))
        return sides

    def _miniatures(self, side: Side, shared: layout.Shared, options: SmokeOptions) -> None:
        assert side.facts is not None
        gpus = self._worker(side.name, side.native, options)[0].gpus

        def run(mini: Miniature, device: str) -> Result:
            where = options._replace(device="cpu") if gpus and device == "cpu" else options
            worker, lock = self._worker(side.name, side.native, where)
            with lock:
                self._progress(f"training the {side.name} in {mini.dtype} on {mini.world} ranks")
                worker.timeout = options.timeout
                return worker.miniature(side.native, mini, side.facts)

        side.runs += devices.miniatures(
            run,
            side.facts,
            shared,
            gpus=gpus if side.full.device == "cuda" else 0,
            ranks=drivers()[side.native["driver"]].most_ranks or layout.MOST_RANKS,
            strict=options.device != "auto",
        )

    def _start(self, options: SmokeOptions, side: Side, mini: Miniature, how: Start) -> Result:
        on_cpu = not how.output or side.runs[-1][1].device == "cpu"
        worker, lock = self._worker(side.name, side.native, options)
        if on_cpu and worker.gpus:
            worker, lock = self._worker(side.name, side.native, options._replace(device="cpu"))
        with lock:
            if how.output:
                why = " for the checkpoint test" * mini.is_hop
                self._progress(f"starting the {side.name}'s train.py{why}, up to step {how.last_step}")
            return worker.start(side.native, mini, side.facts, how)

    def _hop(self, hop: hopping.Hop, sides: list[Side], options: SmokeOptions, verdict: Verification) -> None:
        runs = hopping.make_hop(hop, sides, partial(self._start, options), self._folder)
        judging_hops.judge_hop(runs, sides[0], sides[1], verdict)
        if verdict.faults or (runs.legs and verdict.covered["state"] != "compared"):
            self._keep_logs = True
            verdict.logs = str(self._folder)

    def _judge(self, sides: list[Side], options: SmokeOptions, *, miniatures: bool) -> Verification:
        verdict = judge(sides[0], sides[1], options.allow, miniatures=miniatures)
        results = [result for side in sides for result in side.results]
        if verdict.faults or any(result.outcome != "done" for result in results):
            self._keep_logs = True
            verdict.logs = str(self._folder)
        return verdict


def _even_out_if_only_recut(sides: list[Side], shared: layout.Shared) -> None:
    """Two means over each rank's tokens on other numbers of ranks differ only in how the batch is cut."""
    ranks = {layout.fit(side.facts, shared).data for side in sides if side.facts}
    if len(ranks) > 1 and all(side.native.get("averages_by_rank") for side in sides):
        for side in sides:
            side.native["ragged"] = False


def _named_python(side: str, options: SmokeOptions) -> Path | None:
    named = options.source_python if side == "source" else options.target_python
    return environment.interpreter(named, f"--{side}-python") if named else None


def _python(side: str, native: DriverInput, options: SmokeOptions) -> Path | None:
    return _named_python(side, options) or environment.find(drivers()[native["driver"]].environment)


def _obstacle(source: DriverInput, target: DriverInput, options: SmokeOptions) -> str | None:
    sides = dict(zip(SIDES, (source, target), strict=True))
    for side, native in sides.items():
        if native.get("driver") not in drivers():
            return f"{side}: there is no smoke driver for {native.get('driver') or 'this job'}"
    cached = [native["driver"] for side, native in sides.items() if not _named_python(side, options)]
    return environment.lacking(environment.needed_by(cached))
