"""Requests and answers. An answer has the names of the command's own JSON, and a few more."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from cfgx.schemas.parts import Coverage, Part

MOST_FILES = 50
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")]
Value = Annotated[str, Field(max_length=1000)] | bool | int | float


class Strict(BaseModel):
    """A request, in which an unknown name is a mistake."""

    model_config = ConfigDict(extra="forbid")


class Job(Strict):
    """A job's files, as text."""

    files: dict[Name, str] = Field(
        min_length=1,
        max_length=MOST_FILES,
        description="Each file's text, by name. A path in one of them can lead only to another of them.",
        examples=[{"ds_config.json": '{"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4}'}],
    )
    path: Name | None = Field(None, description="The file to start from; else it is found.")
    dialect: Name | None = Field(None, alias="from", description="Such as deepspeed@0.14.4; else detected.")


class GivenFacts(Strict):
    """What the files may leave open."""

    world_size: int | None = Field(None, ge=1, le=2**24, description="The number of all ranks.")
    values: dict[Name, Value] = Field({}, alias="set", max_length=100, description="As `--set` gives them.")
    dataset_size: int | None = Field(None, ge=1, description="The training samples in one epoch.")


class ShowRequest(Job, GivenFacts):
    """A job to read."""

    model: Name | None = Field(None, description="Which of the files is a Hugging Face config.json.")


class OpenRequest(ShowRequest):
    """Files as a user brings them, and the user's answers to earlier questions."""

    answers: dict[Name, Value] = Field(
        {}, max_length=100, description="By the names in `needs`. Each holds only while the job lacks it."
    )


class MemoryRequest(ShowRequest):
    """A job, and the hardware that it is to run on."""

    gpu: Name | None = Field(None, examples=["a100-80g"])
    host_memory: Name | None = Field(None, examples=["512GB"])
    parameters: Name | None = Field(None, examples=["7B"])


class CheckRequest(MemoryRequest):
    """A job, and the rules to run on it."""

    select: list[Name] = Field([], max_length=100)
    ignore: list[Name] = Field([], max_length=100)


class RescaleRequest(MemoryRequest):
    """A job, and its new number of ranks."""

    to_world_size: int = Field(ge=1, le=2**24)


class ConvertRequest(MemoryRequest):
    """A job, and the target to write it for."""

    to: Name = Field(examples=["colossalai"])
    to_world_size: int | None = Field(None, ge=1, le=2**24, description="Also move it to this many ranks.")
    engine: Name | None = Field(None, description="For huggingface: deepspeed or fsdp2.")
    native: bool = Field(False, description="Use only the target's built-in schedulers and options.")
    allow: list[Name] = Field([], max_length=100, description="Settings in which training may differ.")


class DiffRequest(GivenFacts):
    """Two jobs to compare. The facts beside them hold for both, unless a job has its own."""

    left: ShowRequest
    right: ShowRequest


class Finding(BaseModel):
    """An error, a warning or a note, with its place and the next step."""

    code: str
    severity: Literal["error", "warning", "info"]
    message: str
    path: str | None
    line: int | None
    hint: str | None


class Answer(BaseModel):
    """What every route returns. It holds the command's other names too."""

    model_config = ConfigDict(extra="allow")
    findings: list[Finding]


class Refusal(Answer):
    """Why a request could not be answered."""

    needs: list[str] = Field(description="Missing facts: options such as `--world-size`, or names for `set`.")


class Verdict(Answer):
    """The answer of a command that can exit with 1."""

    ok: bool = Field(description="Whether the command would exit with 0.")


class Opened(Answer):
    """Which job the files hold, in the terms of the other routes."""

    path: str | None = Field(description="The file to start from, or null without exactly one job.")
    entries: list[str] = Field(description="The files that a job could start from.")
    dialect: str | None = None
    model: str | None = Field(None, description="The Hugging Face config.json among the files.")
    placed: dict[str, str] = Field({}, description="The path under which the job names a file, by its name.")
    unread: list[str] = Field([], description="The files that the job does not use.")
    answers: dict[str, Value] = Field({}, description="The answers that hold.")
    counts_epochs: bool = Field(False, description="Whether `dataset_size` could give its number of steps.")


class Shown(Answer):
    """A job's Plan, with the origin of each value."""

    dialect: str
    plan: dict[str, dict[str, Any]]
    origins: dict[str, dict[str, Any]]


class Compared(Verdict):
    """Where two jobs differ."""

    same_training: bool | None = Field(description="Null where what is not known could decide it.")
    differences: list[dict[str, Any]]
    covered: dict[Part, Coverage] = Field(description="How far each part of the jobs was compared.")


class ComparedInWords(Compared):
    """A comparison, with both jobs in a few lines of words."""

    rows: list[tuple[str, str, str]] = Field(description="A name, and the words for each job.")
    chart: str = Field(description="The learning rates as SVG; empty where neither is known.")


class Checked(Verdict):
    """What the rules found."""

    unread: list[Any] = Field(description="What looks like a job and could not be read.")
    skipped: list[dict[str, str]] = Field(description="Other files that were not checked in full, and why.")


class Edited(Verdict):
    """An edit of the job's own files."""

    diff: str
    contents: dict[str, str] = Field(description="The new text of each file that changes.")


class Keys(Answer):
    """Every key of every dialect."""

    keys: list[dict[str, Any]] = Field(description="Each as `/api/explain` gives it, with fewer names.")


class Estimated(Answer):
    """The memory that a job needs."""

    stages: list[dict[str, Any]]
    fits: bool | None = Field(description="Null where no hardware was given.")


class Explained(Answer):
    """The entries of the reference for a name."""

    name: str
    matches: list[dict[str, Any]] = Field(description="The closest first.")


class Converted(Verdict):
    """The written files, and what became of each setting."""

    inputs: list[dict[str, Any]] = Field(description="What the output requires before it runs.")
    files: list[str]
    contents: dict[str, str] = Field(description="The text of each of `files`.")
    ledger: list[dict[str, Any]]
    summaries: list[dict[str, str]] = Field(description="The job in words, before and after.")
    after: dict[str, str] = Field(
        description="Each row for the output: `same` only if none of its keys differs."
    )
    covered: dict[Part, Coverage] = Field(description="How far the text of each part was compared.")
    curves: list[list[tuple[int, float]] | None] = Field(description="(step, rate), before and after.")
    chart: str = Field(description="The curves as SVG; empty where neither is known.")
