"""What the smoke run is told about the checkpoint of a conversion."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cfgx.api.saving import save
from cfgx.api.starting import job_to_start
from cfgx.api.verifying import native_of, with_job
from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.smoke.hopping import Hop
from cfgx.smoke.options import permitted
from cfgx.translator.continuing import job_facts
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading
from cfgx.translator.write import write_job


def plan_hop(source: Reading, target: Reading, folder: Path, *, execute: bool) -> Hop:
    """A script of the user's own is never run. A job for its framework is written into `folder` to save."""
    job, saved_by, loaded_by = job_to_start(source), job_facts(source), job_facts(target)
    if job["program"] and (execute or job["code"] == "written"):
        return Hop(None, saved_by, loaded_by)
    for twin in _twins(source, target, saved_by.native.get("engine"), folder):
        if not (program := job_to_start(twin)["program"]):
            continue
        if source.dialect != "megatron":
            return Hop(with_job(twin), job_facts(twin), loaded_by)
        job |= {"program": program, "code": "written"}  # its flags say it all, so it keeps them
        break
    else:
        job["program"] = None
    return Hop(permitted(native_of(source), execute) | {"job": job}, saved_by, loaded_by)


def _twins(source: Reading, target: Reading, engine: str | None, folder: Path) -> Iterator[Reading]:
    """From a framework to itself, `convert` may keep the user's script. On the way back it cannot."""
    engine = {"fsdp": "fsdp2", "deepspeed": "deepspeed"}.get(engine or "")
    for name, reading in (("same", source), ("back", target)):
        with suppress(CfgxError):
            written = write_job(reading, source.dialect, engine, str(folder / name), continues=True)
            save({str(folder / name / path): text for path, text in written.files.items()})
            yield read_job(str(folder / name), Files())
