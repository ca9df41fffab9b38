"""Runs a generated script in real bash, in a temporary folder, with launchers that only record."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

SCRIPT = "job.sh"
LAUNCHERS = ("torchrun", "deepspeed", "accelerate")
# Each record is a letter and a text. The stub uses builtins only, since it also runs under `env -i`.
_LAUNCHER = r"""#!/bin/bash
{
  printf 'L%%s\0' "${0##*/}"
  for word; do
    printf 'A%%s\0' "$word"
    if [[ $word == *.json || $word == *.yaml ]] && [ -f "${word#*=}" ]; then
      IFS= read -rd '' text < "${word#*=}"
      printf 'F%%s=%%s\0' "${word#*=}" "$text"
    fi
  done
  while IFS= read -rd '' pair; do printf 'E%%s\0' "$pair"; done < /proc/$$/environ
} >> %s
"""
# Programs that cfgx cannot know: one prints its arguments, one exits with its argument, one edits a file.
_PROGRAMS = {
    "probe": '#!/bin/sh\necho "$@"\n',
    "status": '#!/bin/sh\nexit "$1"\n',
    "retune": '#!/bin/sh\nexec sed -i "s/: [0-9]*,/: 77,/" "${1#*=}"\n',
    "python": f'#!/bin/sh\nexec "{sys.executable}" -IS "$@"\n',
}


class Started(NamedTuple):
    """One call of a launcher."""

    launcher: str
    arguments: list[str]
    environment: dict[str, str]
    configs: dict[str, str]
    """The text of each JSON or YAML file among the arguments, at that time."""


class BashRun(NamedTuple):
    started: list[Started]
    output: str
    """Standard output and standard error."""


def run_in_bash(
    files: Mapping[str, str], arguments: Sequence[str] = (), environment: Mapping[str, str] | None = None
) -> BashRun:
    """Run `files[SCRIPT]`. Give it only generated scripts: nothing confines it to the folder."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        log, programs, folder = root / "log", root / "bin", root / "job"
        log.touch()
        programs.mkdir()
        for program, text in (dict.fromkeys(LAUNCHERS, _LAUNCHER % log) | _PROGRAMS).items():
            (programs / program).write_text(text)
            (programs / program).chmod(0o755)
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        done = subprocess.run(
            ["bash", SCRIPT, *arguments],
            cwd=folder,
            env={"PATH": f"{programs}:{os.defpath}", "LC_ALL": "C", "TMPDIR": name, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=60,
        )
        # cfgx spells the starting folder as a dot.
        return BashRun(
            _parse(log.read_text().replace(str(folder), ".")), done.stdout.decode(errors="replace")
        )


def _parse(log: str) -> list[Started]:
    started: list[Started] = []
    for record in log.split("\0")[:-1]:
        kind, text = record[0], record[1:]
        if kind == "L":
            started.append(Started(text, [], {}, {}))
        elif kind == "A":
            started[-1].arguments.append(text)
        else:
            name, _, value = text.partition("=")
            (started[-1].environment if kind == "E" else started[-1].configs)[name] = value
    return started
