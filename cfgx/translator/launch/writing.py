"""Renders launch.sh and requirements.txt, once the target's writer has made its own part."""

from __future__ import annotations

from cfgx.translator.launch import requirements
from cfgx.translator.output import Output

FILE = "launch.sh"


def write_launch(output: Output, folder: str) -> None:
    launch = output.launch
    if launch is None:
        return
    launch.opening[0].append("export OUTPUT_DIR=${OUTPUT_DIR:-$HERE/output}")
    launch.header.append(f"# It needs the packages of {requirements.FILE}.")
    launch.passes_arguments = True
    output.start = "bash"
    others = {name: text for name, text in output.files.items() if name != FILE}
    output.files = {FILE: launch.render(), **others, requirements.FILE: requirements.requirements(output)}
