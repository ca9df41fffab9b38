"""launch.sh's own first lines: the written folder, the run's folder, and the arguments."""

from __future__ import annotations

import os

from cfgx.codegen.shell import FIND_OWN_FOLDER, word
from cfgx.job.job import LAUNCH_FILE
from cfgx.translator.launch.header import PBS, SLURM
from cfgx.translator.launch.variables import DEFAULT_OUTPUT, OPTIONS
from cfgx.translator.resuming import START, START_FOLDER

OUTPUT_LINES = [DEFAULT_OUTPUT, "[[ $OUTPUT_DIR == /* ]] || OUTPUT_DIR=$PWD/$OUTPUT_DIR"]
"""The second is for a job that changes its folder, or runs in a container."""
PASSED_ON = f'${{{OPTIONS}[@]+"${{{OPTIONS}[@]}}"}}'
"""Before bash 4.4, `set -u` refuses an empty array."""
_SUBMITTED = r"""$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/launch\.sh.*|\1|p')"""


def start_lines(name: str = START_FOLDER) -> list[str]:
    """As OUTPUT_LINES, for a converted checkpoint. An empty value makes the job start anew."""
    return [
        f"export {START}=${{{START}-$HERE/{name}}}",
        f"[[ ${START} != [!/]* ]] || {START}=$PWD/${START}",
    ]


def start_command(program: str, folder: str, place: str = "") -> str:
    """`place` is the folder to start from, where that is not the current one."""
    path = os.path.normpath(os.path.join(folder, LAUNCH_FILE))
    path = os.path.relpath(path, place) if place and not os.path.isabs(path) else path
    command = f"{program} {word(f'./{path}' if path.startswith('-') else path)}"
    return f"cd {word(place)} && {command}" if place else command


def find_folder(scheduler: str | None, folder: str, source_folder: str) -> list[str]:
    """Statements that set HERE. A scheduler runs a copy of the script, which lies elsewhere."""
    if scheduler is None:
        return [FIND_OWN_FOLDER]
    places = [os.path.normpath(folder), os.path.relpath(folder, source_folder or ".")]
    start = '"$PBS_O_WORKDIR"/' if scheduler == PBS else ""
    candidates = [_SUBMITTED] if scheduler == SLURM else []
    candidates += [("" if os.path.isabs(place) else start) + word(place) for place in dict.fromkeys(places)]
    return [
        "# A scheduler runs a copy of this script, so $0 may not lead to its folder.",
        'HERE=$(dirname "$0")',
        *(f"[[ -f $HERE/launch.sh ]] || HERE={candidate}" for candidate in candidates),
        'HERE=$(cd "$HERE" && pwd) || exit',
    ]


def beside(path: str, folder: str) -> str:
    """A path of the source, from the written folder."""
    parent, name = os.path.split(path)
    way = os.path.relpath(os.path.realpath(parent), os.path.realpath(folder))
    return '"$HERE"/' + word(os.path.join(way, name))


def split_arguments(parses_options: bool) -> list[str]:
    """Statements that leave the source's arguments as `$1` and so on, and keep the rest for the job."""
    first = "-- or --stop-at-step" if parses_options else "the first --option"
    test = "${!i} == -- || ${!i} == --stop-at-step*" if parses_options else "${!i} == --*"
    return [
        f"# The source's own arguments come first. From {first} on, they go to the job.",
        f"{OPTIONS}=()",
        "for ((i = 1; i <= $#; i++)); do",
        f"    if [[ {test} ]]; then",
        f'        if [[ ${{!i}} == -- ]]; then {OPTIONS}=("${{@:i+1}}"); else {OPTIONS}=("${{@:i}}"); fi',
        '        set -- "${@:1:i-1}"',
        "    fi",
        "done",
    ]


def default_arguments(given: dict[int, str]) -> list[str]:
    """The arguments that `--set` gave hold where launch.sh gets none."""
    if not given:
        return []
    values = " ".join(word(given.get(number, "")) for number in range(1, max(given) + 1))
    return [f"GIVEN_ARGUMENTS=({values})", 'set -- "$@" "${GIVEN_ARGUMENTS[@]:$#}"']


def keep_out_of(folders: list[str]) -> list[str]:
    """Statements that stop the job if OUTPUT_DIR is one of these folders, or lies in one."""
    return [
        f"for theirs in {' '.join(folders)}; do",
        '    theirs=$(realpath -m -- "$theirs" 2>/dev/null) || continue',
        '    if [[ $(realpath -m -- "$OUTPUT_DIR")/ == "$theirs"/* ]]; then',
        """        echo "OUTPUT_DIR $OUTPUT_DIR is in the source's checkpoint folder, $theirs" >&2""",
        "        exit 1",
        "    fi",
        "done",
    ]
