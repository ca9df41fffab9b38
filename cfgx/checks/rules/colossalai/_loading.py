"""The checkpoint that a script passes to `booster.load_optimizer`, or that a written job has saved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.base.findings import Finding
from cfgx.checks.resuming.places import has_written_program, loaded_by, own_checkpoint
from cfgx.translator.colossalai.job import BoosterJob
from cfgx.translator.reading import Reading

if TYPE_CHECKING:
    from cfgx.checks.resuming.resume import Resume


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
        yield from _layout(resume)
        yield from resume.compare_settings()


def _layout(resume: Resume) -> Iterator[Finding]:
    """The Booster's files hold whole tensors, with two exceptions."""
    from cfgx.checkpoints.formats.colossalai.fused import fused_names
    from cfgx.checks.resuming.resume import TO_RESHARD

    saved, job = resume.state.layout, resume.plan.parallel
    pairs = zip((saved.tensor, saved.data, saved.pipeline), (job.tensor, job.data, job.pipeline), strict=True)
    moved = [None not in pair and pair[0] != pair[1] for pair in pairs]
    if any(moved) and has_written_program(resume.reading) and any(resume.place.path.glob("masters-*.pt")):
        why = "its fp32 master weights were saved per rank, for a different parallel layout"
        yield resume.refused(why, TO_RESHARD, resume.where("parallel.world"), is_sure=False)
    elif moved[0] and fused_names(resume.state.parameters):
        what = (
            f"with a tensor parallel size other than {saved.tensor}, the Booster loads the optimizer "
            "moments of c_attn in the wrong order"
        )
        yield resume.loses(what, TO_RESHARD)
