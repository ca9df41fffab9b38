"""The options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

from cfgx.base.findings import CfgxError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def _dialects(incomplete: str) -> list[str]:
    from cfgx.translator.dialects import DIALECTS

    return [name for name in DIALECTS if name.startswith(incomplete)]


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show a traceback on failure.")]
From = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="DIALECT",
        autocompletion=_dialects,
        help="The job's dialect, such as deepspeed@0.14.4; else detected.",
    ),
]
To = Annotated[
    str | None,
    typer.Option(
        "--to", metavar="DIALECT", autocompletion=_dialects, help="The target, in place of the arrow."
    ),
]
FromEach = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="DIALECT",
        autocompletion=_dialects,
        help="Once for both jobs, or twice for A and then B.",
    ),
]
WorldSize = Annotated[int | None, typer.Option("--world-size", metavar="N", help="The number of all ranks.")]
WorldSizeEach = Annotated[
    list[int] | None,
    typer.Option(
        "--world-size", metavar="N", help="All ranks: once for both jobs, or twice for A and then B."
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="A shell variable, a positional (1=13B), a placeholder, or a Plan key (optimizer.lr=1e-4).",
    ),
]
DatasetSize = Annotated[
    int | None,
    typer.Option(
        "--dataset-size", metavar="N", help="The training samples in one epoch; turns epochs into steps."
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="FILE",
        help="A Hugging Face config.json, its folder, or the Hub name of a cached model.",
    ),
]
Gpu = Annotated[
    str | None,
    typer.Option("--gpu", metavar="NAME", help="Each rank's GPU, such as a100-80g, or its memory."),
]
HostMemory = Annotated[
    str | None, typer.Option("--host-memory", metavar="SIZE", help="Each node's memory, such as 512GB.")
]
Parameters = Annotated[
    str | None, typer.Option("--parameters", metavar="COUNT", help="The model's size, such as 9.88B.")
]
Allow = Annotated[
    list[str] | None, typer.Option("--allow", metavar="SETTING", help="Accept a difference in this setting.")
]
Exclude = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="PATTERN", help="Leave out these paths, as in .gitignore; repeatable."),
]
Checkpoint = Annotated[
    str | None,
    typer.Option("--checkpoint", metavar="DIR", help="Convert this checkpoint too, and continue its run."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Leave nothing out of the report.")]
Execute = Annotated[
    bool, typer.Option("--execute", help="Let the smoke run import the jobs' own setup modules.")
]
SourcePython = Annotated[
    str | None,
    typer.Option("--source-python", metavar="PATH", help="The interpreter that has the source's framework."),
]
TargetPython = Annotated[
    str | None,
    typer.Option("--target-python", metavar="PATH", help="The interpreter that has the target's framework."),
]
DeviceOption = Annotated[
    Device | None,
    typer.Option("--device", help="Where the smoke run trains; else on a GPU that can, or the CPU."),
]
Report = Annotated[
    str | None, typer.Option("--report", metavar="FILE.html", help="Write the smoke run's curves as a page.")
]


def parse_values(assignments: list[str] | None) -> dict[str, str]:
    values = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals or not name:
            raise CfgxError(
                "usage", f"--set {assignment} is not NAME=VALUE", hint="Write, for example, --set GPUS=8."
            )
        values[name] = value
    return values


def parse_dialects(names: list[str] | None) -> tuple[str | None, str | None]:
    if names and len(names) > 2:
        raise CfgxError(
            "usage", "--from is given more than twice", hint="Give it once for both jobs, or once for each."
        )
    return (names[0], names[-1]) if names else (None, None)


def parse_world_sizes(sizes: list[int] | None) -> tuple[int, int] | None:
    if sizes and len(sizes) > 2:
        hint = "Give it once for both jobs, or once for each."
        raise CfgxError("usage", "--world-size is given more than twice", hint=hint)
    return (sizes[0], sizes[-1]) if sizes else None
