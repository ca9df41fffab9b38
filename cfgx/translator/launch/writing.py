"""Renders launch.sh and requirements.txt, once the target's writer has made its own part."""

from __future__ import annotations

from cfgx.codegen.launcher import Torchrun
from cfgx.job.job import LAUNCH_FILE
from cfgx.translator.launch import requirements
from cfgx.translator.launch.carrying import carrying_of
from cfgx.translator.launch.completion import EVERY_NODE, Completion, keep_checkpoints
from cfgx.translator.launch.opening import start_command, start_lines
from cfgx.translator.launch.variables import DEFAULT_OUTPUT
from cfgx.translator.output import Output


def write_launch(output: Output, folder: str) -> None:
    """`folder` is where the files will stand."""
    launch = output.launch
    if launch is None:
        return
    assert isinstance(launch.command, Torchrun)
    launch.passes_arguments, output.start = True, start_command("bash", folder)
    launch.header.append(requirements.what_it_needs(output))
    carrying = carrying_of(output)
    if carrying is not None:
        Completion(carrying, launch, launch.command, folder).complete()
    else:
        launch.opening[0] += [DEFAULT_OUTPUT, *start_lines()[: output.continues]]
        launch.opening.append(keep_checkpoints(output, None))
        if launch.command.nodes.number > 1:
            launch.header.append(EVERY_NODE)
    others = {name: text for name, text in output.files.items() if name != LAUNCH_FILE}
    output.files = {
        LAUNCH_FILE: launch.render(),
        **others,
        requirements.FILE: requirements.requirements(output),
    }
