"""The `run` script of a SkyPilot task, with the variables that SkyPilot gives it."""

from __future__ import annotations

import re
import shlex

from cfgx.base.files import Source
from cfgx.base.values import Table
from cfgx.job.forms.form import Form
from cfgx.job.forms.script_text import Line, changed_by, exported, lines_of, script_of, visible_gpus
from cfgx.syntax.yaml import Scalar, load_documents, table_at, text_at

_COUNTS_NODES = r"""echo +"\$\{?SKYPILOT_NODE_IPS\}?" *\| *wc +-l"""


def read_skypilot(source: Source) -> Form | None:
    """None where `run` is a section of some other program's config."""
    tasks = [each for each in load_documents(source) if isinstance(each, Table)]
    scripts = [_script(source, task, run) for task in tasks if (run := text_at(task, "run"))]
    if len(scripts) > 1:
        scripts = [[("(", lines[0][1]), *lines, (")", lines[-1][1])] for lines in scripts]
    lines = [line for script in scripts for line in script]
    return Form("SkyPilot task", script_of(source.path, lines), "shell") if lines else None


def _script(source: Source, task: Table, run: Scalar) -> list[Line]:
    lines: list[Line] = []
    variables = table_at(task, "envs")
    for name in variables:
        value = text_at(variables, name)  # An empty one has to be given with --env.
        lines += exported(str(name), value, value.line if value is not None else run.line)
    nodes = text_at(task, "num_nodes")
    lines += exported("SKYPILOT_NUM_NODES", nodes or "1", (nodes or run).line)
    if gpus := _gpus(table_at(task, "resources")):
        lines += [*exported("SKYPILOT_NUM_GPUS_PER_NODE", *gpus), *visible_gpus(*gpus)]
    mounts = table_at(task, "file_mounts")
    for target in mounts:
        if (origin := text_at(mounts, target)) and str(target).endswith((".json", ".yaml", ".yml")):
            lines.append((shlex.join(["cp", origin, str(target)]), origin.line))
    if setup := text_at(task, "setup"):
        lines += changed_by("setup", setup)
    script = lines_of(run, source.text.split("\n"))
    return lines + [(re.sub(_COUNTS_NODES, "echo $SKYPILOT_NUM_NODES", text), line) for text, line in script]


def _gpus(resources: Table) -> tuple[str, int] | None:
    """The count in `A100:8`, `{A100: 8}` or `A100`, where all the choices agree on it."""
    stated = resources.get("accelerators")
    choices = stated if isinstance(stated, list) else [stated]
    if isinstance(stated, Table):
        choices = [name if count is None else f"{name}:{count}" for name, count in stated.items()]
    counts = {each.partition(":")[2].strip() or "1" if isinstance(each, str) else "" for each in choices}
    position = resources.where("accelerators")
    if len(counts) != 1 or position is None or resources.keys() & {"any_of", "ordered"}:
        return None
    return (count, position.line) if (count := counts.pop()).isdigit() else None
