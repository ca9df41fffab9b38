"""A program that is not evaluated may change the files that it is given, unless it is known to only read."""

from __future__ import annotations

import posixpath
import re
from itertools import pairwise

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, Indexed, Text, flat, size
from cfgx.syntax.shell.wrappers import WRAPPERS

_ONLY_READ = """cat head tail less more wc grep egrep fgrep rg ls stat file du df diff cmp comm md5sum sha1sum
sha256sum cksum jq cut tr paste nl od base64 basename dirname readlink realpath test which type command hash
mkdir chmod chown chgrp dos2unix pip pip3 conda module ml apt apt-get yum echo printf sleep date hostname
nvidia-smi scontrol squeue sbatch qsub bsub kill pkill pgrep ps zip envsubst bc expr seq wandb tensorboard"""
_TRAINERS = "torchrun deepspeed accelerate colossalai llamafactory-cli lmf swift megatron axolotl trl tune"
_READERS = frozenset(_ONLY_READ.split())
_LAUNCHERS = frozenset(_TRAINERS.split())
_WRITES_WITH = {
    "sed": lazy_pattern(r"(?:^|\s)(?:-[a-zA-Z]*i|--in-place)|[\s;/]w "),
    "yq": lazy_pattern(r"(?:^|\s)(?:-[a-zA-Z]*i|--in-?place)"),
    "awk": lazy_pattern(r"inplace|system|print[^;}]*[>|]"),
    "perl": lazy_pattern(r"(?:^|\s)-[a-zA-Z0-9]*i|open|system|\.pl\b"),
    "sort": lazy_pattern(r"(?:^|\s)(?:-\w*o|--output)"),
    "find": lazy_pattern(r"-delete|-(?:exec|ok)\w* (?!(?:cat|ls|grep|chmod|wc) )"),
    "xargs": lazy_pattern(r"\b(?:sed|perl|yq|cp|mv|ln|rm|python[\d.]*|sh|bash)\b"),
    "git": lazy_pattern(
        r"\b(?:checkout|switch|reset|restore|apply|am|stash|pull|merge|rebase|cherry-pick)\b"
    ),
    "tar": lazy_pattern(r"^-?[a-zA-Z]*x|\s-[a-zA-Z]*x|--extract"),
}
_FILL_A_FOLDER = frozenset({"git", "tar", "unzip", "patch", "find", "xargs"})
_COPY = frozenset({"cp", "mv", "ln", "install", "rsync", "scp"})
_EDIT = frozenset({"sed", "yq", "perl", "awk"})
WRITE_FILES = _COPY | _EDIT | {"tee"}

_PYTHON = lazy_pattern(r"python[\d.]*")
_PYTHON_WRITES = lazy_pattern(
    r"""dump\(|write|["'](?:[wax]b?|r)\+["']|["'][wax]b?["']|\.save\(|shutil|os\.(?:system|re)|subprocess|inplace"""
)
_TRAINS = lazy_pattern(r"train|tune|sft|dpo|grpo|distributed|^run_|^main")
_CONFIGURES = lazy_pattern(r"config|cfg|edit|patch|update")
_FILE_NAME = lazy_pattern(rf"(?<![\w./*{HOLE}-])[\w./*{HOLE}-]{{1,300}}\.(?:json|ya?ml|env)\b")
_OUTPUT_FLAG = lazy_pattern(r"-o|--(?:out|dest|dst|save|target)[\w-]*")
_MAX_NAMES = 50


def touch_files(shell: Expander, fields: list[Text]) -> None:
    names = [posixpath.basename(flat(field)) for field in fields]
    start = 0
    if names[0] in WRAPPERS:
        known = _READERS | _LAUNCHERS | _WRITES_WITH.keys() | WRITE_FILES
        start = next(
            (i for i, name in enumerate(names) if i and (name in known or _PYTHON.fullmatch(name))), 0
        )
    program, arguments = names[start], fields[start + 1 :]
    if program in _READERS or program in _LAUNCHERS or program.startswith("-"):
        return
    if program in _WRITES_WITH and not _WRITES_WITH[program].search(" ".join(map(flat, arguments))[:2_000]):
        return
    reason = f"`{posixpath.basename(shell.word(fields[start]).shown)}` may change it before the launch"
    script = next((field for field in fields[start:] if flat(field).endswith(".py")), None)
    if program in _FILL_A_FOLDER:
        _touch_folder(shell, program, arguments, reason)
    elif program in _COPY:
        _touch_copies(shell, arguments, reason)
    elif _PYTHON.fullmatch(program) or (script is not None and program not in _EDIT and program != "rm"):
        _touch_from_python(shell, script, arguments, reason)
    else:
        _touch_named(shell, arguments, reason)
        if program == "rm":
            _touch_named_folders(shell, arguments, reason)
        if program in _EDIT and arguments:
            shell.touch(arguments[-1], reason, any_name=True)


def _touch_named(shell: Expander, arguments: list[Text], reason: str) -> None:
    for argument in arguments[:_MAX_NAMES]:
        string = flat(argument)
        if re.search(r"\s|[()]", string):
            _touch_mentioned(shell, argument, reason)
        elif "=" in string or not string.startswith("-"):
            name = Indexed(argument).cut(string.find("=") + 1, len(string))
            if not string.endswith((".py", ".sh")) and re.search(rf"[./A-Za-z{HOLE}]", flat(name)):
                shell.touch(name, reason)


def _touch_named_folders(shell: Expander, arguments: list[Text], reason: str) -> None:
    for argument in arguments[:_MAX_NAMES]:
        if flat(argument) and shell.is_folder(argument):
            shell.touch_folder(argument, reason)


def _touch_mentioned(shell: Expander, code: Text, reason: str) -> None:
    whole = Indexed(code)
    shell.budget.spend(size(code) // 500)
    spans = {match[0]: match.span() for match in _FILE_NAME.finditer(whole.string)}
    for span in list(spans.values())[:_MAX_NAMES]:
        shell.touch(whole.cut(*span), reason)


def _touch_folder(shell: Expander, program: str, arguments: list[Text], reason: str) -> None:
    folders = [value for option, value in pairwise(arguments) if flat(option) in ("-C", "-d", "--directory")]
    if program == "find":
        words = [flat(argument) for argument in arguments]
        folder = arguments[0] if words[0][:1] != "-" else shell.say(".")
        pattern = next((value for option, value in pairwise(words) if option == "-name"), "")
        shell.touch((*folder, *shell.say(f"/*{pattern}")), reason)
    elif program == "xargs":
        shell.touch(shell.say("*"), reason)
    else:
        shell.touch_folder(folders[0] if folders else shell.say("."), reason)


def _touch_copies(shell: Expander, arguments: list[Text], reason: str) -> None:
    names = [argument for argument in arguments if not flat(argument).startswith("-")]
    targets = [value for option, value in pairwise(arguments) if flat(option) == "-t"] or names[-1:]
    for target in targets:
        shell.touch(target, reason)
        for name in names:
            if name is not target and not flat(name).endswith(("/", ".")):
                shell.touch((*target, *shell.say("/" + posixpath.basename(flat(name)))), reason)
            if (
                name is not target
                and shell.is_folder(target)
                and (flat(name)[-1:] in "/." or shell.is_folder(name))
            ):
                shell.touch_folder(target, reason)


def _touch_from_python(shell: Expander, script: Text | None, arguments: list[Text], reason: str) -> None:
    """A train script only reads its config. Other code is searched for a sign that it writes."""
    words = [flat(argument) for argument in arguments]
    code: Text | None = None
    if "-c" in words[:-1] and script is None:
        code = arguments[words.index("-c") + 1]
    elif script is None and "-m" not in words[:-1]:
        code = shell.state.input
    else:
        name = words[words.index("-m") + 1] if script is None else posixpath.basename(flat(script))
        is_launch = any(word.startswith(("--deepspeed", "--nproc", "torch.distributed")) for word in words)
        if is_launch or name == "pip" or (_TRAINS.search(name) and not _CONFIGURES.search(name)):
            return
        script = script or shell.say(name.replace(".", "/") + ".py")
        if (path := shell.find_file(script)) and not shell.written_file(script):
            code = shell.state.files.read_disk(path)
    if code is not None and flat(code).strip() != HOLE and not _PYTHON_WRITES.search(flat(code)):
        return
    _touch_named(shell, arguments, reason)
    if code is None:
        return
    outputs = [value for flag, value in pairwise(arguments) if _OUTPUT_FLAG.fullmatch(flat(flag))]
    _touch_named_folders(shell, outputs, reason)
    _touch_mentioned(shell, code, reason)
    whole = Indexed(code)
    for match in list(re.finditer(f"[\"']({HOLE})[\"']", whole.string))[:_MAX_NAMES]:
        shell.touch(whole.cut(*match.span(1)), reason)
    for variable in shell.state.exported:
        value = shell.state.variables.get(variable)
        if value and not isinstance(value, Array) and re.search(f"[\"']{variable}[\"']", whole.string):
            shell.touch(value, reason)
