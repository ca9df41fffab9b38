"""A launch on several hosts keeps its options, and goes to a script that starts torchrun on each host.

`colossalai run` cannot stand in: it gives every host as many ranks, and splits the script's quoted arguments.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping

from cfgx.codemods.deepspeed_to_colossalai.engines import TEMPLATES
from cfgx.codemods.engine.changes import CodeChange

LAUNCHER = TEMPLATES / "torchrun_hosts.py"


def takes(options: Mapping[str, str]) -> bool:
    """Whether the script knows these options of the deepspeed launcher, given without their dashes."""
    known = re.findall(r'"--?(\w+)"', LAUNCHER.read_text().partition("def read_hosts")[0])
    return set(options) <= set(known) and options.get("launcher", "pdsh").strip("\"'").lower() == "pdsh"


def command(change: CodeChange, word: str, script: str) -> str:
    """What replaces `deepspeed` in a line that starts the file `script` as `word`.

    The launcher's path is spelt from the script's, so it holds in whichever folder the line runs.
    """
    path = os.path.normpath(os.path.join(change.project.root, LAUNCHER.name))
    if path not in change.project or b"--hostfile" not in change.project.data(path):
        change.create(path, LAUNCHER.read_text())
    quote = word[0] if word[0] in "\"'" and word[-1] == word[0] else ""
    folder = posixpath.dirname(word.removeprefix(quote).removesuffix(quote))
    steps = os.path.relpath(path, os.path.dirname(script) or ".").split(os.sep)
    for name in reversed(os.path.dirname(os.path.abspath(script)).split(os.sep)):
        if steps[0] != ".." or posixpath.basename(folder) != name:
            break
        folder, steps = posixpath.dirname(folder), steps[1:]
    return f"python3 {quote}{posixpath.join(folder, *steps)}{quote}"
