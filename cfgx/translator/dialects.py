"""The dialects. Each is a folder with `detect` in its `__init__`, a `reader`, and perhaps a `writer`."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.schemas import releases

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.translator.draft import Draft
    from cfgx.translator.output import Output
    from cfgx.translator.reading import DialectJob


class Hosting(NamedTuple):
    """A dialect's jobs may run on another dialect's engine, and then hold that one's config."""

    engine: str
    reason: str
    """Why such a job cannot be read as a plain job of the engine's dialect."""


class Dialect(NamedTuple):
    """One framework's way to write a job. Its code is found by `folder`, in each package that has some."""

    name: str
    title: str
    folder: str
    distribution: str
    """The name under which a requirements file pins the framework."""
    writes: bool = True
    """False for a dialect that is a source only."""
    engines: tuple[str, ...] = ()
    """What the user may have a written job run on."""
    hosts: Hosting | None = None
    names_distribution: bool = False
    """Whether this name stands for any dialect of its distribution, and detection chooses among them."""
    written_note: str = ""
    """What `convert` adds after it has written this dialect."""
    on_torch: bool = True
    """False where torchrun cannot start the ranks."""

    def detect(self, job: Job) -> int:
        """How surely the job is in this dialect, from 0 (not at all) to 100."""
        detect: Callable[[Job], int] = import_module(f"{__package__}.{self.folder}").detect
        return detect(job)

    def read(self, job: Job, draft: Draft) -> DialectJob:
        """Fill `draft`, and return the job in the dialect's own terms."""
        found: DialectJob = import_module(f"{__package__}.{self.folder}.reader").read(job, draft)
        return found

    def write(self, output: Output) -> None:
        import_module(f"{__package__}.{self.folder}.writer").write(output)


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect(
            "megatron",
            "Megatron",
            "megatron",
            "megatron-core",
            # Its flags overrule the JSON's optimizer and schedule, and decide the parallel layout.
            hosts=Hosting(
                "deepspeed",
                "this is a Megatron-DeepSpeed job, which is configured by both its flags and its JSON",
            ),
        ),
        Dialect("deepspeed", "DeepSpeed", "deepspeed", "deepspeed"),
        Dialect(
            "colossalai",
            "ColossalAI",
            "colossalai",
            "colossalai",
            names_distribution=True,
            written_note="This is Booster code; for a gpc.config, convert to colossalai-gpc.",
        ),
        Dialect("colossalai-gpc", "ColossalAI's legacy engine", "gpc", "colossalai"),
        Dialect(
            "huggingface",
            "Hugging Face Trainer",
            "huggingface",
            "transformers",
            engines=("deepspeed", "fsdp2"),
            hosts=Hosting(
                "deepspeed",
                "this is a Hugging Face Trainer job, which is configured by both its arguments and its JSON",
            ),
        ),
        Dialect("paddle", "Paddle", "paddle", "paddlenlp", writes=False, on_torch=False),
    )
}
TARGETS = tuple(name for name, dialect in DIALECTS.items() if dialect.writes)


def parse_dialect(text: str) -> tuple[Dialect, str | None]:
    """A dialect and its pinned release, from `deepspeed` or `deepspeed@0.14.4`."""
    name, pinned, release = text.strip().partition("@")
    if name.lower() not in DIALECTS:
        from difflib import get_close_matches

        close = get_close_matches(name.lower(), DIALECTS, n=1, cutoff=0.4)
        guess = f"Did you mean {close[0]}? " if close else ""
        raise CfgxError(
            "unknown-dialect",
            f"{name!r} is not a dialect",
            hint=f"{guess}The dialects are {', '.join(DIALECTS)}.",
        )
    dialect = DIALECTS[name.lower()]
    if not pinned or release == "latest":
        return dialect, None
    series = [each for each in releases.known(dialect.name) if each.startswith(release.removesuffix("x"))]
    if release.endswith(".x") and series:
        return dialect, series[-1]
    releases.order(dialect.name, release)  # refuses what is no release number
    return dialect, release


def parse_target(text: str) -> tuple[Dialect, str | None]:
    """As `parse_dialect`, for a dialect that is to be written."""
    dialect, release = parse_dialect(text)
    if not dialect.writes:
        message = f"{dialect.name} is a source only: cfgx reads such jobs, but does not write them"
        raise CfgxError("source-only", message, hint=f"The targets are {', '.join(TARGETS)}.")
    return dialect, release
