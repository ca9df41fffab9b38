"""What a command of a launch script does. Only one that is known to write nothing may be carried."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from typing import Literal

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.nodes import Opaque, ParameterExpansion, Redirect, Simple
from cfgx.syntax.shell.scanner import DECLARATIONS
from cfgx.syntax.shell.usage import ARGUMENTS, plain, plain_words, walk

Kind = Literal["assignment", "environment", "option", "test", "jump", "message", "folder", "other"]
"""`option` is a `set -e` or its like, `test` only reads, and `folder` is a `mkdir -p`."""

SOURCING = ("source", ".")
_ENVIRONMENT = frozenset(
    {*SOURCING, "module", "ml", "ulimit", "umask", "unset", "cd", "pushd", "popd", "workon", "deactivate"}
)
_MANAGERS = frozenset({"conda", "mamba", "micromamba", "spack", "pyenv"})
_ACTIVATES = ("activate", "deactivate", "load", "unload", "shell", "hook", "init")
_SETS_UP = lazy_pattern(r"\$\(\s*[^\s()]*(?:conda|mamba|spack|pyenv|modulecmd|lmod)\b[^()]*\)")
_READING_PROGRAMS = """[ test true false : cat head tail cut tr wc grep egrep seq expr bc basename dirname
readlink realpath pwd date id whoami uname nproc getent getconf nslookup dig host which type hash ls stat
paste rev jq md5sum sha256sum cksum comm lscpu free df du ss netstat ibstat ibv_devinfo ibdev2netdev squeue
sinfo nodeset sleep printenv uuidgen hostname wait"""
_READS = frozenset(_READING_PROGRAMS.split())
# Programs that only read, unless their words match.
_WRITES_WITH = {
    "sed": lazy_pattern(r"(?:^|\s)(?:-\w*i|--in-place|-f)|(?:^|[\s;{/\d$])[gpI]*[wWe](?:\s|$)"),
    "awk": lazy_pattern(r"system|print[^;}]*[>|]|getline|(?:^|\s)-[fi]"),
    "sort": lazy_pattern(r"(?:^|\s)(?:-\w*o|--output)"),
    "shuf": lazy_pattern(r"(?:^|\s)(?:-\w*o|--output)"),
    "find": lazy_pattern(r"-(?:delete|exec|ok|fprint|fls)"),
    "nvidia-smi": lazy_pattern(r"^(?!$|-L|--list-gpus|--query|--format)|\s(?:-f|--filename)\b"),
    "scontrol": lazy_pattern(r"^(?!(?:-\w+ )*show )"),
    "git": lazy_pattern(r"^(?!(?:-C \S+ )?(?:rev-parse|describe)\b)"),
    "conda": lazy_pattern(r"^(?!info|shell\.)"),
    "ip": lazy_pattern(r"\b(?:add|del|delete|set|flush|exec|change|replace)\b"),
    "ifconfig": lazy_pattern(r"\s"),
    "command": lazy_pattern(r"^(?!-[vV] )"),
    "xargs": lazy_pattern(r"\S"),
    # A look-up on another node, such as its address.
    "srun": lazy_pattern(r"^(?!(?:(?:-\S+|\$|\d+) )*hostname(?: -\S+)*$)|(?:^|\s)(?:-[oe]|--output|--error)"),
}
_PYTHON = lazy_pattern(r"python[\d.]*")
_CALLED = lazy_pattern(r"(\w+)\s*\(")
_IMPORTED = lazy_pattern(r"(?:import|from)\s+(\w+)")
_PYTHON_READS = """print int str len max min round float socket bind getsockname close gethostname
gethostbyname device_count cpu_count dirname join abspath get getenv randint getsitepackages get_path ceil
floor split"""
_PYTHON_LIBRARIES = "os sys socket torch math random site sysconfig nvidia multiprocessing"


def kind_of(command: Simple, text: str) -> Kind:
    """`text` is the command as it was written."""
    program, *rest = plain_words(command)
    name = posixpath.basename(program)
    if name in _ENVIRONMENT or (name in _MANAGERS and _activates(rest)) or _evaluates_setup(command, text):
        return "environment"
    if name in ("exit", "return", "break", "continue"):
        return "jump"
    if assigned_by(command) or name == "let":
        return "assignment"
    if name in ("set", "shopt"):
        return "option"
    if name in ("echo", "printf", "clear"):
        return "message"
    if name == "mkdir" and "-p" in rest:
        return "folder"
    return "test" if _only_reads(name, rest) else "other"


def assigned_by(command: Simple) -> set[str]:
    """What a builtin sets without an assignment."""
    program, *rest = plain_words(command)
    if program == "shift" or (program == "set" and rest and (rest[0] == "--" or rest[0][:1] not in "-+")):
        return {ARGUMENTS}
    if program == "getopts":
        return {"OPTARG", "OPTIND", *rest[1:2]}
    if program == "printf" and rest[:1] == ["-v"]:
        return set(rest[1:2])
    if program in ("read", "mapfile", "readarray", "unset"):
        return {word for word in rest if word.isidentifier()}
    return set()


def side_effect(tree: object, functions: Collection[str] = ()) -> str:
    """Why the redirections or substitutions in `tree` cannot be carried, or nothing.

    `functions` are the script's own that are known to be harmless.
    """
    for item in walk(tree):
        if isinstance(item, Opaque):
            return item.reason
        if isinstance(item, ParameterExpansion) and item.prefix == "!" and item.subscript is None:
            return "it reads a variable whose name it computes"
        if isinstance(item, Redirect) and _writes(item):
            return "it writes a file, and is not carried over"
        if isinstance(item, Simple) and item.words:
            program, *rest = plain_words(item)
            name = posixpath.basename(program)
            is_builtin = name in DECLARATIONS or name in ("echo", "printf", "cd", "read", "exit")
            if not (is_builtin or name in functions or _only_reads(name, rest)):
                return "it runs a program that may write files, and is not carried over"
    return ""


def _activates(words: list[str]) -> bool:
    return bool(words) and (words[0] in _ACTIVATES[:-1] or words[:2] == ["env", "activate"])


def _evaluates_setup(command: Simple, text: str) -> bool:
    """`eval "$(conda shell.bash hook)"`."""
    found = _SETS_UP.fullmatch(text.removeprefix("eval").strip(' "'))
    return plain_words(command)[0] == "eval" and bool(found) and any(word in text for word in _ACTIVATES)


def _writes(redirect: Redirect) -> bool:
    target = plain(redirect.target)
    if redirect.operator in ("<", "<<<", "<&"):
        return False
    is_stream = redirect.operator == ">&" and (target.isdecimal() or target == "-")
    return not is_stream and target not in ("/dev/null", "/dev/stderr", "/dev/stdout")


def _only_reads(name: str, words: list[str]) -> bool:
    if _PYTHON.fullmatch(name):
        code = words[1] if len(words) == 2 and words[0] == "-c" else None
        return (
            code is not None
            and set(_CALLED.findall(code)) <= set(_PYTHON_READS.split())
            and set(_IMPORTED.findall(code)) <= set(_PYTHON_LIBRARIES.split())
        )
    if name == "uniq":  # its second file is an output
        return sum(not word.startswith("-") for word in words) < 2
    return name in _READS or (name in _WRITES_WITH and not _WRITES_WITH[name].search(" ".join(words)))
