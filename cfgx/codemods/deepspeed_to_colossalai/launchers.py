"""The launch lines: torchrun starts the ranks, and the script still learns its local rank."""

from __future__ import annotations

import ast
import os
import re
from functools import cache

from cfgx.codemods.deepspeed_to_colossalai import hosts
from cfgx.codemods.deepspeed_to_colossalai.engines import SUPPORT, EngineCall
from cfgx.codemods.deepspeed_to_colossalai.parsers import takes_local_rank
from cfgx.codemods.engine.changes import CodeChange, code
from cfgx.codemods.engine.launches import Start, starts_in, starts_of
from cfgx.codemods.engine.nodes import Function, arguments, constant, module_of

_GAP = r"(?:[ \t]|\\\r?\n)+"
_WORD = r"""(?:\$\(\([^\n]*?\)\)|\$\([^()\n]*\)|`[^`\n]*`|[^\s\\;&|<>"']|"[^"\s]*"|'[^'\s]*')+"""
_LAUNCHER = re.compile(rf"""(?<![^\s"'(;&|])deepspeed(?={_GAP})""")
_NEXT = re.compile(rf"({_GAP})({_WORD})")
_SWITCHES = {
    "--no_local_rank": "",
    "--bind_cores_to_rank": "",
    "--module": "--module",
    "--no_ssh_check": "",
    "--no_ssh": "",
    "--force_multi": "",
    "--no_python": "--no_python",
}
_RENAMED = {
    "--num_gpus": "--nproc_per_node",
    "--num_gpu": "--nproc_per_node",
    "--num_accelerators": "--nproc_per_node",
    "--master_port": "--master_port",
    "--master_addr": "--master_addr",
    "--node_rank": "--node_rank",
}
_TORCHRUN = (
    "nnodes nproc-per-node rdzv-backend rdzv-endpoint rdzv-id rdzv-conf standalone max-restarts "
    "monitor-interval start-method event-log-handler role module no-python run-path log-dir redirects tee "
    "local-ranks-filter duplicate-stdout-filters duplicate-stderr-filters node-rank master-addr master-port "
    "local-addr logs-specs numa-binding signals-to-handle shutdown-timeout virtual-local-rank help"
)
_OTHER_PARSERS = ("fire", "click", "typer", "tyro", "absl", "ArgumentParser", "simple_parsing", "sys.argv")
_LOCAL_RANK_FLAGS = ("--local_rank", "--local-rank")
_HINT = "Start it with torchrun on each node. Until then it runs, if DeepSpeed stays installed."


def rewrite(engines: list[EngineCall], paths: list[str]) -> None:
    change = engines[0].change
    project = change.project
    scripts = project.above(module_of(engines[0].call).path)
    starts = starts_of(project, scripts)
    by_deepspeed = [start for start in starts if start.launch.launcher == "deepspeed"]
    passing = [start.script for start in by_deepspeed if "no_local_rank" not in start.launch.options]
    if passing or not starts:
        # A script that another launcher starts too may not know the flag.
        unsure = [each.script for each in starts if each not in by_deepspeed] if starts else scripts
        sure = [script for script in passing if script not in unsure]
        taking = _taking_local_rank(change, [each for each in unsure if each in passing or not starts])
        _local_rank(change, list(dict.fromkeys([*sure, *taking])), paths)
    declared = _declared_flags(change, paths) if by_deepspeed else set()
    for shell in dict.fromkeys(start.job.source.path for start in by_deepspeed):
        own = [start for start in by_deepspeed if start.job.source.path == shell]
        if not _rewrite_lines(change, shell, own, declared):
            change.todo(
                own[0].launch.position, "launcher", "this launch still uses the deepspeed launcher", _HINT
            )


def _local_rank(change: CodeChange, scripts: list[str], paths: list[str]) -> None:
    """The deepspeed launcher passes --local_rank, and torchrun sets only LOCAL_RANK."""
    project, declared = change.project, False
    for module in project.mentioning(_LOCAL_RANK_FLAGS, among=paths):
        for call in module.calls.get("add_argument", ()):
            if any(constant(each) in _LOCAL_RANK_FLAGS for each in call.args):
                declared, default = True, arguments(call).get("default")
                if not (default and "LOCAL_RANK" in ast.unparse(default)):
                    fallback = _as_text(default)
                    read = f'int({change.package(call, "os")}.environ.get("LOCAL_RANK", {fallback}))'
                    change.edit_call(call, put={"default": read}, drop=["required"], neutral=True)
    if declared or not project.mentioning("local_rank", among=paths):
        return
    for module in filter(None, map(project.module, scripts)):
        if not project.mentioning(_OTHER_PARSERS, among=project.below(module.path)):
            continue
        # Before the first statement that may read the command line.
        running = [each for each in module.tree.body if _may_parse(each)]
        if running:
            first = (
                running[0].body[0]
                if "__main__" in ast.unparse(getattr(running[0], "test", running[0]))[:30]
                and isinstance(running[0], ast.If)
                else running[0]
            )
            change.insert_before(first, f"{change.support(first, SUPPORT, 'pass_local_rank')}()")


def _as_text(default: ast.expr | None) -> str:
    if default is None or constant(default) is None:
        return '"-1"'
    return f'"{constant(default)}"' if isinstance(constant(default), int) else code(default)


def _taking_local_rank(change: CodeChange, scripts: list[str]) -> list[str]:
    """The scripts that are seen to take the flag as a parameter, field or option."""
    parsing = change.project.mentioning(_OTHER_PARSERS[:-1], among=scripts)
    return [each.path for each in parsing if takes_local_rank(change.project, each)]


def _declared_flags(change: CodeChange, paths: list[str]) -> set[str]:
    found = (change.project.found(rb"""(--(?<=["']--)[\w-]+)["']""", path) for path in paths)
    return {flag.decode() for flags in found for flag in flags}


def _rest_of_command(text: str, at: int) -> str:
    return re.split(r"(?<![\\\r])\r?\n", text[at:], maxsplit=1)[0]


def _confuses_torchrun(line: str, declared: set[str]) -> bool:
    """torchrun stops at a script's flag that is the start of several of its own options."""
    flags = {*re.findall(r"(?<!\S)--[\w-]+", line), *(declared if "$" in line else ())}
    return any(map(_is_ambiguous, flags))


@cache
def _is_ambiguous(flag: str) -> bool:
    own = [f"--{spelt}" for name in _TORCHRUN.split() for spelt in {name, name.replace("-", "_")}]
    return flag not in own and sum(name.startswith(flag) for name in own) > 1


def _may_parse(statement: ast.stmt) -> bool:
    if isinstance(statement, Function | ast.ClassDef):
        return False
    return bool(
        re.search(r"(?i)__main__|argv|parse|fire|\b(main|run|cli)\(", ast.unparse(statement))
    ) and any(isinstance(each, ast.Call | ast.Subscript | ast.For) for each in ast.walk(statement))


def _rewrite_lines(change: CodeChange, shell: str, own: list[Start], declared: set[str]) -> bool:
    """Also the lines on branches that are not taken by default. False if one of `own` is not among them."""
    text, names = change.text(shell), {os.path.basename(start.script) for start in own}
    names |= {start.launch.script.shown for start in own if start.launch.is_module}
    others = [
        each
        for each in starts_in(change.project, shell)
        if each.launch.launcher == "deepspeed" and each not in own
    ]
    hosted = [start.launch for start in own if "hostfile" in start.launch.options]
    counts = {each.ranks_per_node if each.nodes == 1 else 0 for each in hosted}
    only_host_has = next((each for each in counts if isinstance(each, int) and len(counts) == 1), 0)
    is_one_node = all(start.launch.nodes == 1 for start in own)
    results = []
    for match in _LAUNCHER.finditer(text):
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if re.search(r"(?:^|\s)#|\b(?:echo|install|activate|srun|mpirun)\s|\s-[-\w]+\s+$", before):
            continue
        new, end, script = _torchrun(text, match.end(), only_host_has, is_one_node)
        held = None
        variable = _NEXT.match(text, end) if "$" in script and not _is_python(script) else None
        if variable and (named := re.search(r"\S+\.py\b", _rest_of_command(text, variable.end()))):
            # A variable holds the launcher's options.
            is_alone = end == match.end() and not text[variable.end() :][: named.start()].strip(" \t\r\n\\")
            held, script = _options_held(text, script) if is_alone else None, named[0]
            new, end = "torchrun" + variable[0] if held else "", variable.end()
        is_ours = os.path.basename(script.strip("\"'")) in names or (
            not _is_python(script) and "$" in script and not others
        )
        if is_ours and new:
            new += " --" * _confuses_torchrun(_rest_of_command(text, end), declared)
            change.replace_text(shell, match.start(), end, new)
            if held:
                change.replace_text(shell, *held)
        elif is_ours and (new := _on_hosts(change, text, match.end(), script, own)):
            change.replace_text(shell, *match.span(), new)
        if is_ours:
            results.append(bool(new))
    return bool(results) and all(results)


def _on_hosts(change: CodeChange, text: str, at: int, word: str, own: list[Start]) -> str:
    """The launcher for a line that one torchrun cannot start; empty if it has options that none takes."""
    name = os.path.basename(word.strip("\"'"))
    starts = [start for start in own if os.path.basename(start.script) == name]
    if len({start.script for start in starts}) != 1:
        return ""
    written = re.findall(r"(?<!\S)--?(\w+)(?:[= ]+([^-\s]\S*))?", text[at : text.index(word, at)])
    options = {flag: "" for start in starts for flag in start.launch.options} | dict(written)
    return hosts.command(change, word, starts[0].script) if hosts.takes(options) else ""


def _is_python(word: str) -> bool:
    return word.rstrip("\"'").endswith(".py")


def _options_held(text: str, word: str) -> tuple[int, int, str] | None:
    """The edit that gives torchrun's options to a variable that is set once and used once."""
    name = word.strip("${}")
    values = list(re.finditer(rf'\b{re.escape(name)}="([^"]*)"', text))
    if len(values) != 1 or len(re.findall(rf"\b{re.escape(name)}\b", text)) != 2:
        return None
    options = " " + re.sub(r"(?<![\\\r])\r?\n", " ", values[0][1]).strip(" \t\r\n\\")
    new, end, _ = _torchrun(options, 0, 0, False)
    is_whole = new.startswith("torchrun ") and end == len(options)
    return (*values[0].span(1), new.removeprefix("torchrun").lstrip()) if is_whole else None


def _local_devices(text: str, include: str) -> str:
    """The GPUs of `localhost:0,1`, as shell code; empty where other hosts may be meant."""
    include = re.sub("[\"']", "", include)
    if local := re.fullmatch(r"(?:localhost|127\.0\.0\.1):([^@]+)", include):
        return local[1]
    variable = re.fullmatch(r"\$\{?(\w+)\}?", include)
    values = re.findall(rf"(?m)^\s*(?:export )?{variable[1]}=(\S*)", text) if variable else []
    is_local = variable and values and all("localhost:" in each and "@" not in each for each in values)
    return f"${{{variable[1]}#*:}}" if variable and is_local else ""


def _torchrun(text: str, at: int, only_host_has: int, is_one_node: bool) -> tuple[str, int, str]:
    """The new launcher and options, or "" if there are none; where the old end; and the script's word.

    `only_host_has` is the number of ranks, where a host file lists one host.
    """
    pieces, devices, possible = [], "", True
    line = _rest_of_command(text, at)
    is_per_node = bool(re.search(r"--no_ssh\b", line))
    while (match := _NEXT.match(text, at)) and match[2].startswith("-"):
        gap, (flag, equals, value), at = match[1].replace("\r", ""), match[2].partition("="), match.end()
        if flag in _SWITCHES:
            if _SWITCHES[flag]:
                pieces.append(gap + _SWITCHES[flag])
            continue
        if not equals and (following := _NEXT.match(text, at)) and not following[2].endswith(".py"):
            value, at = following[2], following.end()
        if flag in _RENAMED:
            pieces.append(f"{gap}{_RENAMED[flag]}{equals or ' '}{value}")
        elif flag in ("--include", "-i") and (local := _local_devices(text, value)):
            devices = local
        elif flag == "--num_nodes" and value != "1":
            pieces.append(f"{gap}--nnodes{equals or ' '}{value}")
            possible &= is_per_node or (
                is_one_node and "$" in value and not re.search(r"\s(--hostfile|-H)\b", line)
            )
        elif flag in ("--hostfile", "-H"):
            is_idle = value.strip("\"'") in ("", "None", "none", "/dev/null")
            is_counted = "--num_nodes" in line and (is_per_node or bool(re.search(r"nodes[ =]1\b", line)))
            possible &= is_idle or is_counted or (only_host_has > 0 and "--num_nodes" not in line)
        elif flag != "--num_nodes":
            possible = False
    script = match[2] if match else ""
    if not any("--nproc_per_node" in piece for piece in pieces):
        count = (
            devices.count(",") + 1 if re.fullmatch("[0-9,]+", devices) else 0 if devices else only_host_has
        )
        pieces.insert(0, f" --nproc_per_node {count or 'gpu'}")
    launcher = f"env CUDA_VISIBLE_DEVICES={devices} torchrun" if devices else "torchrun"
    return launcher + "".join(pieces) if possible else "", at, script
