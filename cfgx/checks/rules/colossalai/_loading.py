"""The checkpoint that a script passes to `booster.load_optimizer`, or that a written job has saved."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.findings import Finding
from cfgx.checks.resuming.places import loaded_by, own_checkpoint
from cfgx.translator.colossalai.job import BoosterJob
from cfgx.translator.reading import Reading


def check_loading(reading: Reading) -> Iterator[Finding]:
    place = own_checkpoint(reading)
    found = loaded_by(reading, reading.as_job(BoosterJob).calls, "load_optimizer", 1, "checkpoint")
    if place is None and found:
        place = found[0]._replace(path=found[0].path.parent)
    if place is None:
        return
    from cfgx.checks.resuming.resume import Resume

    resume = Resume(reading, place)
    if failure := resume.open(place.path):
        yield failure
    else:
        yield from resume.compare_model()
        yield from resume.compare_settings()
