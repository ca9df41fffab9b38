"""The one training command of each example script, taken out with shlex. Nothing is run."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from scripts.front_ends.case import Case

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def examples_of(program: str, checkout: Path) -> Iterator[Case]:
    """A script whose command cannot be taken out gives a case with no command."""
    starts = re.compile(rf"(?m)^[^#\n]*\b{program}(?: +|/cli/)(?:sft|pt|rlhf)\b")
    for path in sorted(checkout.glob("examples/**/*.sh")):
        text, name = path.read_text(), str(path.relative_to(checkout))
        count = len(starts.findall(text))
        try:
            if count:
                yield _case(name, text, starts) if count == 1 else Case(name, ())
        except (KeyError, ValueError):  # a variable of the cluster, or a command substitution
            yield Case(name, ())


def _case(name: str, text: str, starts: re.Pattern[str]) -> Case:
    variables: dict[str, str] = {}
    exported: dict[str, str] = {}
    for line in _statements(text):
        try:
            words = shlex.split(_expand(line, variables))
        except (KeyError, ValueError):
            if starts.search(line):
                raise
            continue
        exports = words[:1] == ["export"]
        words = list(takewhile(lambda word: not re.match(r"\d?>|[|&#]", word), words[exports:]))
        assigned = {}
        while words and (match := _ASSIGNMENT.fullmatch(words[0])):
            assigned[match[1]], words = match[2], words[1:]
        if starts.search(" ".join(words)):
            return Case(name, words, {}, exported | assigned, path=name)
        if not words:
            variables |= assigned
            exported |= assigned if exports else {}
    raise ValueError("no command is found")


def _statements(text: str) -> Iterator[str]:
    pending, is_quoted = "", False
    for line in [*text.splitlines(), ""]:
        pending += "" if line.lstrip().startswith("#") and not is_quoted else line
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        try:
            shlex.split(pending)
        except ValueError:
            pending, is_quoted = pending + "\n", True
            continue
        yield pending
        pending, is_quoted = "", False


def _expand(line: str, variables: dict[str, str]) -> str:
    def divide(match: re.Match[str]) -> str:
        first, *rest = map(int, match[1].split("/"))
        return str(first // math.prod(rest))

    def add(match: re.Match[str]) -> str:
        return str(sum(int(variables[name.strip()]) for name in match[1].split("+")))

    line = re.sub(r"\$\{(\w+):-([^}]*)\}", lambda match: variables.get(match[1], match[2]), line)
    line = re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda match: variables[match[1] or match[2]], line)
    line = re.sub(r"\$\(\(([\w +]+)\)\)", add, re.sub(r"\$\(expr ([\d /]+)\)", divide, line))
    if "$(" in line:
        raise ValueError("a command substitution")
    return line


def launcher_ranks(words: Sequence[str]) -> tuple[int, int]:
    """The nodes, and the ranks on each, of torchrun, accelerate or deepspeed."""
    options = dict(re.findall(r"--(\w+)[= ](\S+)", " ".join(words)))
    if words[0] == "torchrun":
        return int(options.get("nnodes", 1)), int(options["nproc_per_node"])
    if words[0] == "deepspeed":
        slots = re.findall(r"slots=(\d+)", Path(options["hostfile"]).read_text())
        return len(slots), int(slots[0])
    config = dict(re.findall(r'(num_\w+)"?: (\d+)', Path(options["config_file"]).read_text()))
    return int(config["num_machines"]), int(config["num_processes"]) // int(config["num_machines"])
