"""The checkpoint that a script passes to `load_checkpoint`, or that a written job has saved."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from cfgx.base.findings import Finding
from cfgx.checks.resuming.places import Place, loaded_by, own_checkpoint
from cfgx.translator.deepspeed.job import DeepSpeedJob
from cfgx.translator.reading import Reading


def check_loading(reading: Reading) -> Iterator[Finding]:
    script = reading.as_job(DeepSpeedJob).script
    if own := own_checkpoint(reading):
        yield from _compare(reading, own, None, True)
    elif script and (found := loaded_by(reading, script.run.calls, "load_checkpoint", 0, "load_dir")):
        place, call = found
        tag = call.argument(1, "tag")
        loads_optimizer = call.argument(3, "load_optimizer_states", True) is True
        loads_optimizer &= call.argument(5, "load_module_only", False) is False
        if place.path.is_dir() and (tag is None or (isinstance(tag, str) and (place.path / tag).is_dir())):
            yield from _compare(reading, place, tag, loads_optimizer)


def _compare(reading: Reading, place: Place, tag: str | None, loads_optimizer: bool) -> Iterator[Finding]:
    from cfgx.checks.resuming.engine import compare_engine, tagged
    from cfgx.checks.resuming.resume import Resume

    resume = Resume(reading, place)
    step = place.path / tag if tag else tagged(resume)
    if not isinstance(step, Path):
        yield from filter(None, [step])
    elif failure := resume.open(step):
        yield failure
    else:
        yield from compare_engine(resume, step, loads_optimizer)
