"""Finds the `deepspeed` command in shell and Python code, by its spelling and with nothing evaluated."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import ancestors, constant, is_statement, last_name, parent
from cfgx.codemods.engine.project import Project

STARTS_PROCESSES = ("subprocess", "system(", "popen(", "os.exec", "os.spawn", "pexpect")
_NAME = r"(?:[\w./${}~-]*/)?deepspeed(?:\.launcher\.(?:runner|launch))?"
_COMMAND = re.compile(rf"""(?:(?<![^\s"'(;&|=`])|(?<=:-)){_NAME}(?![^\s"');}}`])""")
_COMMAND_START = (
    r"""(?:^|[;&|(`]|\w=["']|\s-c\s+["'])\s*(?:(?:\w+=\S*|if|then|else|do|!|\{|eval)\s+)*["']?"""
    r"(?:(?:nohup|time|timeout|exec|env|sudo|srun|mpirun|ssh|singularity\w*|apptainer|docker|\w+ run)\s"
    r"(?:.*\s)?)?(?:\S*python\S*\s+(?:-u\s+)?-m\s+)?"
)
_WORDS_ONLY = re.compile(
    r"""(?:^|\s)#|\b(?:echo|printf)\s+(?:-\w+\s+)?(?:"[^"]*|'[^']*|[^;&|]*)$|\b(?:install|activate)\s[^;&|]*$"""
)
_LOOKUP = re.compile(r"\b(?:command\s+-v|which|type(?:\s+-\w)?|hash)\s+$")
_IMPORT_CHECK = re.compile(r"""\s-c\s+["'][^"']*\bimport\s[\w, ]*$|\bpip3?\s+show\s+(?:-q\s+)?$""")
_MESSAGES = ("print", "info", "debug", "warning", "warn", "error", "exit", "add_argument", "ArgumentParser")


class Use(NamedTuple):
    """`kind` is "launch", "lookup" (is the command there?) or "check" (is the package there?)."""

    kind: str
    start: int
    end: int
    arguments: str = ""


def in_shell(text: str) -> Iterator[Use]:
    # A comment does not go on in the next line. Blanks keep the offsets.
    joined = re.sub(r"(?m)^[ \t]*#.*|\\\r?\n", lambda found: " " * len(found[0]), text)
    for match in _COMMAND.finditer(joined):
        before = joined[joined.rfind("\n", 0, match.start()) + 1 : match.start()]
        after, _, below = joined[match.end() :].partition("\n")
        if _WORDS_ONLY.search(before):
            continue
        if variable := re.search(r"""(\w+)=["']?(?:\$\{\w+:-|(?:\$\(|`)(?:which|command -v) )?$""", before):
            used = rf"""(?m){_COMMAND_START}\$\{{?{variable[1]}\b(.*)"""
            if run := re.search(used, joined):
                yield Use("launch", *match.span(), f"{after} {run[1]}")
                continue
        if _LOOKUP.search(before) and re.match(r"""[)`]"?\s+(?:--|\S+\.py\b)""", after):
            yield Use("launch", *match.span(), after)
        elif _LOOKUP.search(before):
            yield Use("lookup", *match.span())
        elif _IMPORT_CHECK.search(before) or re.match(r"\s+(?:--version|--help|-h)\b", after):
            is_tested = re.search(r"\bif\s|\|\||&&", before + after) or "$?" in below.partition("\n")[0]
            if is_tested or re.search(r"(?m)^\s*set -\w*e", joined):
                yield Use("check", *match.span())
        elif re.match(r"""["']?\s+(?:[-$"']|\S+\.py\b)""", after) and re.search(f"{_COMMAND_START}$", before):
            yield Use("launch", *match.span(), after)


def in_python(project: Project, module: Module) -> Iterator[ast.expr]:
    """The lists and strings that spell such a command, in a file that starts processes."""
    for node in module.nodes:
        if isinstance(node, ast.List | ast.Tuple) and _is_argument_list(project, node):
            yield node
        elif isinstance(node, ast.Call) and last_name(node.func) in ("which", "execvp", "execlp"):
            if node.args and constant(node.args[0]) == "deepspeed":
                yield node
        elif isinstance(node, ast.Constant | ast.JoinedStr) and not isinstance(parent(node), ast.JoinedStr):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(each if isinstance(each := constant(part), str) else "$X" for part in parts)
            if "deepspeed" in text and not _is_message(node):
                spelt = re.sub(r"\{\w*\}|%\w|(?<= )\Z", "$X", text)
                if any(use.kind == "launch" for use in in_shell(spelt)):
                    yield node


def _is_argument_list(project: Project, node: ast.List | ast.Tuple) -> bool:
    if not node.elts or not isinstance(node.ctx, ast.Load):
        return False
    above = parent(node)
    if isinstance(above, ast.Compare | ast.For) or (isinstance(above, ast.keyword) and above.arg != "args"):
        return False
    words = [each if isinstance(each := constant(item), str) else "$X" for item in node.elts]
    if isinstance(node.elts[0], ast.Name):
        values = (constant(origin) for origin, _ in project.flow.origins(node.elts[0]))
        words[0] = "deepspeed" if "deepspeed" in values else "python"
    elif words[1:2] == ["-m"]:
        words[0] = "python"
    return any(use.kind == "launch" for use in in_shell(" ".join([*words, "$X"])))


def _is_message(node: ast.expr) -> bool:
    return is_statement(node) or any(
        isinstance(each, ast.Raise | ast.Assert)
        or (isinstance(each, ast.Call) and last_name(each.func) in _MESSAGES)
        for each in ancestors(node)
    )
