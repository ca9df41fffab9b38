"""The environment and the working folder behind `env`, `sudo`, `ssh`, `srun` and containers."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell import schedulers
from cfgx.syntax.shell.copying import copy
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.folders import change_folder
from cfgx.syntax.shell.results import setter_of
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, Indexed, Text, flat, known, size, split_lines, under
from cfgx.syntax.shell.wrappers import REMOTE_SHELLS, SETTING, SHELLS, WRAPPERS

_INNER = lazy_pattern(r"python[\d.]*|torchrun|deepspeed|accelerate|colossalai")
_NAME = lazy_pattern(r"([A-Za-z_]\w*)(=|\Z)")
_NEXT_SETTING = lazy_pattern(r",(?=[A-Za-z_]\w*=)")
_Words = list[Text]


def pass_through(shell: Expander, fields: _Words) -> None:
    """Change the exported variables as the wrappers at the start of a command do."""
    stages: list[tuple[str, _Words]] = []
    for index, field in enumerate(fields):
        name = posixpath.basename(flat(field))
        following = posixpath.basename(flat(fields[index + 1])) if fields[index + 1 :] else ""
        # In `docker run deepspeed python ...`, the word names an image.
        is_inner = _INNER.fullmatch(name) and not (_INNER.fullmatch(following) or following in SHELLS)
        if name in SHELLS or name.endswith(".py") or is_inner:
            break
        if not stages or (
            flat(field) in WRAPPERS | REMOTE_SHELLS and flat(fields[index - 1]) != "--env-file"
        ):
            stages.append((name, []))
        else:
            stages[-1][1].append(field)
    for program, words in stages:
        _STAGES.get(program, _plain)(shell, words)
        for folder in _values(words, *_FOLDER_OPTIONS.get(program, ())):
            change_folder(shell, folder)
        if program in _MOUNT_OPTIONS:
            _mount(shell, words, *_MOUNT_OPTIONS[program])
        schedulers.enter(shell, program if program != "sbatch" else "")


def _mount(shell: Expander, words: _Words, mounts: tuple[str, ...], workdir: tuple[str, ...]) -> None:
    """Follow the mounts of a container that decide which config a path names."""
    items = (item for listed in _values(words, *mounts) for item in _split(listed, re.compile(",")))
    pairs = [parts[:2] for item in items if len(parts := _split(item, re.compile(":"))) > 1]
    pairs = [pair for pair in pairs if all(pair)]
    inside = next(map(flat, _values(words, *workdir)), "").rstrip("/")
    folders = [
        (*origin, *shell.say("/" + inside.removeprefix(mounted).lstrip("/")))
        for origin, target in sorted(pairs, key=lambda pair: size(pair[1]))
        if f"{inside}/".startswith((mounted := flat(target).rstrip("/")) + "/") and shell.is_folder(origin)
    ]
    configs = [pair for pair in pairs if flat(pair[1]).endswith((".json", ".yaml", ".yml"))]
    for origin, target in configs:
        copy(shell, [origin, target])
    if folders:
        change_folder(shell, folders[-1])
    for _, target in configs:
        if inside and flat(target).startswith(f"{inside}/"):
            copy(shell, [target, _after(target, len(inside) + 1)])


def _plain(shell: Expander, words: _Words) -> None:
    for word in words:
        if match := SETTING.match(flat(word)):
            _set(shell, match[1], _after(word, match.end()))


def _env(shell: Expander, words: _Words) -> None:
    if {"-i", "-", "--ignore-environment"} & set(map(flat, words)):
        _keep_only(shell, {})
    for name in _values(words, "-u", "--unset"):
        shell.state.variables[flat(name)] = ()
        shell.unexport(flat(name))
    for word in words:
        if flat(word) == HOLE and not shell.word(word).shown[2:-1].upper().startswith(
            ("PYTHON", "LAUNCH", "CMD")
        ):
            shell.forget(f"`env` may be given any variable in {shell.word(word).shown}")
    _plain(shell, words)


def _sudo(shell: Expander, words: _Words) -> None:
    if not any(re.fullmatch(r"-[A-Za-z]*E[A-Za-z]*|--preserve-env", flat(word)) for word in words):
        lists = _values(words, "--preserve-env")
        _keep_only(
            shell, _settings(shell, (name for each in lists for name in _split(each, re.compile(","))))
        )
    _plain(shell, words)


def _ssh(shell: Expander, words: _Words) -> None:
    _keep_only(shell, {})
    _plain(shell, words)


def _slurm(shell: Expander, words: _Words) -> None:
    """A container of Pyxis inherits what `srun` exports."""
    for listed in _values(words, "--export"):
        items = _split(listed, re.compile(","))
        settings = _settings(shell, (item for item in items if flat(item) not in ("ALL", "NONE")))
        if "ALL" in map(flat, items) or HOLE in map(flat, items):
            settings = _exported(shell) | settings
        own = {name: value for name, value in _exported(shell).items() if name.startswith("SLURM_")}
        _keep_only(shell, own | settings, keeps_unseen="ALL" in map(flat, items))
        if HOLE in map(flat, items):
            shell.forget("cannot determine what --export passes on")


def _docker(shell: Expander, words: _Words) -> None:
    """Also podman and enroot. What the image itself sets is taken as unset, like the caller's variables."""
    files = [_env_file(shell, name, False) for name in _values(words, "--env-file")]
    lines = [line for file in files if not isinstance(file, Unknown) for line in file]
    inherits = "--env-host" in map(flat, words)
    settings = _settings(shell, _values(words, "-e", "--env"))
    _keep_only(shell, (_exported(shell) if inherits else {}) | _settings(shell, lines), inherits)
    _doubt_options(shell, words, files)
    for name, value in settings.items():
        _set(shell, name, value)


def _singularity(shell: Expander, words: _Words) -> None:
    files = [_env_file(shell, name, True) for name in _values(words, "--env-file")]
    lines = [line for file in files if not isinstance(file, Unknown) for line in file]
    prefixed = {
        match[1]: value
        for name, value in _exported(shell).items()
        if (match := re.fullmatch(r"(?:SINGULARITY|APPTAINER)ENV_(\w+)", name))
    }
    if {"-e", "--cleanenv", "-C", "--containall", "--compat"} & set(map(flat, words)):
        _keep_only(shell, {})
    for name, value in (prefixed | _settings(shell, lines)).items():
        _set(shell, name, value)
    _doubt_options(shell, words, files)
    items = (item for listed in _values(words, "--env") for item in _split(listed, _NEXT_SETTING))
    for name, value in _settings(shell, items).items():
        _set(shell, name, value)


def _doubt_options(shell: Expander, words: _Words, files: list[list[Text] | Unknown]) -> None:
    """An unknown word is taken for the image if it comes last, and for a value if it follows an option."""
    for file in files:
        if isinstance(file, Unknown):
            shell.forget(file.reason)
    strings = [flat(word) for word in words]
    for index, string in enumerate(strings[1:-1], 1):
        is_value = strings[index - 1].startswith("-") and strings[index - 1] not in _SWITCHES
        if string == HOLE and not is_value and "=" not in strings[index + 1]:
            shell.forget(f"the container's options in {shell.word(words[index]).shown} may set it")


def _env_file(shell: Expander, name: Text, is_shell_code: bool) -> list[Text] | Unknown:
    """Docker takes each line as it stands, quotes included. Apptainer runs the file."""
    content = shell.read_file(name)
    if (
        content is None
        or isinstance(string := known(content), Unknown)
        or (is_shell_code and re.search(r"[$`\\]", string))
    ):
        return Unknown(f"cannot read the variables that {shell.word(name).shown} sets", shell.position)
    lines: list[Text] = []
    for line in split_lines(content):
        shell.budget.spend()
        text = flat(line).strip() if is_shell_code else flat(line).lstrip().removesuffix("\n")
        if is_shell_code:
            text = re.sub(r"""^export +|\s+#[^"']*$|["']""", "", text)
        lines.append((line[0].saying(text),))
    return lines


def _values(words: _Words, *options: str) -> Iterator[Text]:
    for index, word in enumerate(words):
        option, equals, _ = flat(word).partition("=")
        if option in options and equals:
            yield _after(word, len(option) + 1)
        elif option in options and index + 1 < len(words):
            yield words[index + 1]


def _split(text: Text, separator: re.Pattern[str]) -> _Words:
    whole = Indexed(text)
    cuts = [-1, *(match.start() for match in separator.finditer(whole.string)), len(whole.string)]
    return [whole.cut(start + 1, end) for start, end in pairwise(cuts)]


def _after(text: Text, start: int) -> Text:
    return Indexed(text).cut(start, size(text))


def _exported(shell: Expander) -> dict[str, Text]:
    values = {name: shell.state.variables.get(name) for name in shell.state.exported}
    return {
        name: under(value, shell.state.exported[name])
        for name, value in values.items()
        if value and not isinstance(value, Array)
    }


def _settings(shell: Expander, items: Iterable[Text]) -> dict[str, Text]:
    """`NAME=VALUE` sets a variable, and a bare `NAME` passes it on."""
    found, exported = {}, _exported(shell)
    for item in items:
        if match := _NAME.match(flat(item)):
            name = match[1]
            if match[2]:
                found[name] = _after(item, match.end()) or shell.say("")
            elif name in exported:
                found[name] = exported[name]
            elif setter_of(name, shell.state.unseen) is not None:
                found[name] = shell.unset(name, shell.position)
    return found


def _keep_only(shell: Expander, settings: dict[str, Text], keeps_unseen: bool = False) -> None:
    """What `--set` gives holds everywhere."""
    state = shell.state
    given = {name: value for name, value in _exported(shell).items() if name in shell.given}
    state.variables, state.exported = {**given, **settings}, dict.fromkeys({**given, **settings})
    if not keeps_unseen:
        state.unseen, state.unsure = (), {}


def _set(shell: Expander, name: str, value: Text) -> None:
    shell.state.variables[name] = value or shell.say("")
    shell.export(name)


_SWITCHES = frozenset(
    {"--rm", "-it", "-i", "-t", "-d", "--nv", "--privileged", "--init", "--rw", "--cleanenv"}
)
_FOLDER_OPTIONS = {
    "env": ("-C", "--chdir"),
    "srun": ("-D", "--chdir"),
    **dict.fromkeys(("mpirun", "mpiexec"), ("-wdir", "--wdir", "-wd")),
}
_MOUNT_OPTIONS = {
    "srun": (("--container-mounts",), ("--container-workdir",)),
    **dict.fromkeys(("docker", "podman"), (("-v", "--volume"), ("-w", "--workdir"))),
    **dict.fromkeys(("singularity", "apptainer"), (("-B", "--bind"), ("--pwd", "--cwd"))),
}
"""The options that list a container's mounts, and those that give its working folder."""
_STAGES = {
    "env": _env,
    "sudo": _sudo,
    **dict.fromkeys(("ssh", "pdsh"), _ssh),
    **dict.fromkeys(("srun", "sbatch"), _slurm),
    **dict.fromkeys(("docker", "podman", "enroot"), _docker),
    **dict.fromkeys(("singularity", "apptainer"), _singularity),
}
