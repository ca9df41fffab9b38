"""The options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

from cfgx.base.findings import CfgxError

# Spelled out, since importing the dialects would slow the start of every command. A test compares the two.
DIALECT_HELP = (
    "The dialects are megatron, deepspeed, colossalai, colossalai-gpc, huggingface and, as a source only, "
    "paddle. To name a release, write deepspeed@0.14.4."
)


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
        help=f"The job's dialect. By default, cfgx detects it. {DIALECT_HELP}",
    ),
]
To = Annotated[
    str | None,
    typer.Option(
        "--to", metavar="DIALECT", autocompletion=_dialects, help="The target dialect, instead of the arrow."
    ),
]
FromEach = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="DIALECT",
        autocompletion=_dialects,
        help=f"The dialect. Give it once for both jobs, or twice for A and then B. {DIALECT_HELP}",
    ),
]
WorldSize = Annotated[int | None, typer.Option("--world-size", metavar="N", help="The total number of GPUs.")]
WorldSizeEach = Annotated[
    list[int] | None,
    typer.Option(
        "--world-size",
        metavar="N",
        help="The total number of GPUs. Give it once for both jobs, or twice for A and then B.",
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Set a shell variable, a positional argument (1=13B), a placeholder, "
        "or a Plan key (optimizer.lr=1e-4).",
    ),
]
DatasetSize = Annotated[
    int | None,
    typer.Option(
        "--dataset-size", metavar="N", help="The number of samples in one epoch, to convert epochs to steps."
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
    typer.Option("--gpu", metavar="NAME", help="The GPU type, such as a100-80g, or its memory size."),
]
HostMemory = Annotated[
    str | None,
    typer.Option("--host-memory", metavar="SIZE", help="The CPU memory of each node, such as 512GB."),
]
Parameters = Annotated[
    str | None,
    typer.Option("--parameters", metavar="COUNT", help="The number of model parameters, such as 9.88B."),
]
Allow = Annotated[
    list[str] | None, typer.Option("--allow", metavar="SETTING", help="Accept a difference in this setting.")
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude", metavar="PATTERN", help="Skip paths that match, as in .gitignore. Can be repeated."
    ),
]
Checkpoint = Annotated[
    str | None,
    typer.Option(
        "--checkpoint", metavar="DIR", help="Convert this checkpoint too, so that the job resumes from it."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print the full report, with all infos.")]
Execute = Annotated[
    bool, typer.Option("--execute", help="Let the smoke run import the jobs' own setup modules.")
]
SourcePython = Annotated[
    str | None,
    typer.Option(
        "--source-python", metavar="PATH", help="The Python that has the source framework installed."
    ),
]
TargetPython = Annotated[
    str | None,
    typer.Option(
        "--target-python", metavar="PATH", help="The Python that has the target framework installed."
    ),
]
DeviceOption = Annotated[
    Device | None,
    typer.Option("--device", help="The device of the smoke run. Default: a usable GPU, or else the CPU."),
]
Report = Annotated[
    str | None,
    typer.Option("--report", metavar="FILE.html", help="Write the smoke run's curves to an HTML file."),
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
