"""Puts cases through every static command, in a child process with caps on its memory and CPU time."""

from __future__ import annotations

import json
import multiprocessing
import resource
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from random import Random
from typing import NamedTuple

from cfgx.api.converting import translate
from cfgx.api.fixing import Fixer
from cfgx.api.reading import with_findings
from cfgx.api.summary import rate_curve, summarise
from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.checks.repository import CheckOptions, FileToCheck, check_entry
from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import Hardware, parse_hardware
from cfgx.memory.remedies import remedies
from cfgx.rescaling.rescale import rescale_job
from cfgx.translator.dialects import TARGETS
from scripts.fuzzing.cases import Case

MAX_BYTES = 1 << 30
MAX_SECONDS = 5.0


class Failure(NamedTuple):
    kind: str
    """The exception and the line that raised it, which failures with one cause share."""
    detail: str


class _OutOfTime(BaseException):
    pass


def exercise(case: Case, random: Random) -> None:
    """Check the job; then fix, show, convert, estimate and rescale it, as far as it can be read."""
    files = Files(case.texts, disk=False)
    hardware = random.choice([Hardware(), parse_hardware("v100-32g", "64GB", "7B")])
    options = CheckOptions(case.dialect, case.world_size, case.given, hardware=hardware)
    checked = check_entry(FileToCheck(case.entry), files, options)
    # A migration reads the repository around the job from disk.
    if not any(type(change).__name__ == "Migrate" for found in checked.found for change in found.fix):
        Fixer(files, options, lambda finding: True).fix(checked.entry)
    for reading in checked.readings[:1]:
        json.dumps([reading.to_json(), summarise(reading.plan), rate_curve(reading)], allow_nan=False)
        with suppress(CfgxError):
            conversion = translate(reading, random.choice(TARGETS), "out", (), hardware)
            json.dumps(conversion.to_json(), allow_nan=False)
            "".join(conversion.contents.values()).encode()
            for finding in conversion.findings:
                if finding.code == "round-trip":
                    raise AssertionError(finding.message)
        with suppress(CfgxError):
            json.dumps(estimate(reading, hardware).to_json(), allow_nan=False)
            remedies(reading, hardware)
        if random.random() < 0.3:
            rescale_job(with_findings(reading), random.choice([1, 4, 6, 64]), hardware)


def outcomes(
    names: Sequence[str], make: Callable[[str], Case], seconds: float = MAX_SECONDS
) -> Iterator[tuple[str, Failure | None, float]]:
    """Each case's failure, if it has one, and its CPU time. The name seeds the case's own choices."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(names):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(names[done:], make, seconds, reader, writer))
        child.start()
        writer.close()
        try:
            while done < len(names):
                yield (names[done], *reader.recv())
                done += 1
        except EOFError:
            child.join()
            yield names[done], Failure(f"the process ended with {child.exitcode}", ""), 2 * seconds
            done += 1
        finally:
            child.kill()
            child.join()
            reader.close()


def _work(
    names: Sequence[str], make: Callable[[str], Case], seconds: float, reader: Connection, writer: Connection
) -> None:
    def out_of_time(*_: object) -> None:
        raise _OutOfTime

    reader.close()  # so that this process ends with its parent
    # The parent may hold much already, as a test run does.
    with suppress(OSError), open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + MAX_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    signal.signal(signal.SIGPROF, out_of_time)
    for name in names:
        start = time.process_time()
        case, failure = make(name), None
        # No handler runs while C code spins; the second timer's signal then ends the process.
        signal.setitimer(signal.ITIMER_VIRTUAL, 2 * seconds)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            with suppress(CfgxError):
                exercise(case, Random(name))
        except (Exception, _OutOfTime) as error:
            failure = _failure(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        writer.send((failure, time.process_time() - start))


def _failure(error: BaseException) -> Failure:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f"{f.filename.rpartition('/cfgx/')[2]}:{f.lineno} {f.line}" for f in frames if "/cfgx/" in f.filename
    ]
    where = own[-1].partition(" ")[0] if own else str(error).partition(" = ")[0][:60]
    return Failure(f"{type(error).__name__} at {where}", "\n".join([*own[-4:], f"{error!s:.200}"]))
