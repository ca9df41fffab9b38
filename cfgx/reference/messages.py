"""The codes that a command prints about its own work. They are found in the source, so none is missed."""

from __future__ import annotations

import ast
import re
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_FLOORS = {
    "codemods": "`cfgx codemod` prints it about one place in the code. As an error it leaves that job as it "
    "was, with a TODO there: make the change that the message asks for and run again, or migrate by hand.",
    "smoke": "The smoke run prints it, in `cfgx verify` or `cfgx convert`.",
    "runtime": "The smoke run prints it, in `cfgx verify` or `cfgx convert`.",
    "rescaling": "`cfgx rescale` and `cfgx convert --to-world-size` print it, about a move to other ranks.",
    "memory": "The memory estimate prints it.",
    "service": "`cfgx serve` answers with it.",
    "syntax": "A file's text could not be read as it stands.",
}
_ELSEWHERE = "A command prints it about its own input or output; it is no rule of `cfgx check`."
MEANINGS = {
    "missing-facts": "The job leaves open something that the command needs and will not guess. Each "
    "`missing-input` beside it names one fact, and the option that gives it.",
    "missing-input": "One fact that the job leaves open, such as the number of ranks or a shell variable. "
    "Give it with `--world-size N` or `--set NAME=VALUE`.",
    "training-changed": "The target cannot do what this setting does in the source, so the two would train "
    "differently. The files are written, and the command exits with 1 until `--allow SETTING` accepts that.",
    "manual-step": "Something that cfgx does not move is left for you to carry over.",
    "output-exists": "A file that the command would write is there already. Give `--force` or another `-o`.",
    "several-jobs": "The folder holds more than one job. Name the launch script or config of one.",
    "no-job-found": "Nothing at that path looks like a training job. Name its file, or give `--from`.",
    "unquoted-arrow": "The shell took the `>` of SOURCE->TARGET for a redirection. Put it in quotes.",
    "unused-allow": "`--allow` names a setting in which the two jobs do not differ.",
    "round-trip": "The written files do not read back as the source's job. That is a fault in cfgx.",
    "internal-error": "A fault in cfgx, not in the job. Run again with `--debug`, and report the traceback.",
}
"""Where there is more to say than the message does. A test keeps out codes that are no longer printed."""


def describe_message(code: str) -> str | None:
    """None where cfgx never prints this code."""
    if not re.fullmatch(r"[a-z]+(-[a-z0-9]+)*", code):
        return None
    for path in sorted(_PACKAGE.rglob("*.py")):
        source = path.read_text("utf-8")
        if f'"{code}"' in source and _reports(ast.parse(source), code):
            floor = _FLOORS.get(path.relative_to(_PACKAGE).parts[0], _ELSEWHERE)
            return MEANINGS.get(code) or f"{floor} The message itself gives the cause and the next step."
    return None


def _reports(tree: ast.AST, code: str) -> bool:
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if re.search(r"(Error|Finding|block|warn|note|report|refuse|depart)$", ast.unparse(call.func)):
            first = next((each.value for each in call.args[:2] if isinstance(each, ast.Constant)), None)
            if first == code and len(call.args) > 1:
                return True
    return False
