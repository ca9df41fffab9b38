"""The launch lines: torchrun starts the ranks, and a JSON config that they name is translated."""

from __future__ import annotations

import ast
import json
import os
import re

from cfgx.base.values import Position
from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.deepspeed_to_colossalai.settings import translate
from cfgx.codemods.engine.changes import CodeChange, code, operand
from cfgx.codemods.engine.launches import Start, starts_in, starts_of
from cfgx.codemods.engine.nodes import arguments, constant, module_of
from cfgx.codemods.shared.deepspeed_configs import FoundConfig

_GAP = r"(?:[ \t]|\\\r?\n)+"
_WORD = r"""(?:\$\([^()\n]*\)|[^\s\\;&|<>"']|"[^"\s]*"|'[^'\s]*')+"""
_LAUNCHER = re.compile(rf"""(?<![^\s"'(;&|])deepspeed(?={_GAP})""")
_NEXT = re.compile(rf"({_GAP})({_WORD})")
_SWITCHES = {"--no_local_rank": "", "--bind_cores_to_rank": "", "--module": "--module", "--no_ssh_check": ""}
_RENAMED = {
    "--num_gpus": "--nproc_per_node",
    "--num_accelerators": "--nproc_per_node",
    "--master_port": "--master_port",
    "--master_addr": "--master_addr",
}
_HINT = "Start it with torchrun on each node. Until then it runs, if DeepSpeed stays installed."


def rewrite(engines: list[EngineCall], paths: list[str]) -> None:
    change = engines[0].change
    project = change.project
    starts = starts_of(project, project.above(module_of(engines[0].call).path))
    by_deepspeed = [start for start in starts if start.launch.launcher == "deepspeed"]
    passes_rank = not starts or any("no_local_rank" not in start.launch.options for start in by_deepspeed)
    finds_rank = _local_rank(engines, paths, passes_rank)
    for shell in dict.fromkeys(start.job.source.path for start in by_deepspeed):
        own = [start for start in by_deepspeed if start.job.source.path == shell]
        if not finds_rank or not _rewrite_lines(change, shell, own):
            change.todo(
                own[0].launch.position, "launcher", "this launch still uses the deepspeed launcher", _HINT
            )
    for engine in engines[:1] if len(engines) == 1 else ():
        for config in engine.configs:
            if (
                config.start
                and _only_reader(engine, config, paths)
                and _is_all_ours(change, config.start, starts)
            ):
                _translate_file(engine, config, config.start.job.source.path)


def _local_rank(engines: list[EngineCall], paths: list[str], was_passed: bool) -> bool:
    """The deepspeed launcher passes --local_rank, and torchrun sets only LOCAL_RANK."""
    change = engines[0].change
    declared = False
    for module in change.project.mentioning("--local_rank", among=paths):
        for call in module.calls.get("add_argument", ()):
            if "--local_rank" in map(constant, call.args):
                declared, given = True, arguments(call)
                default = given.get("default")
                if was_passed and not (default and "LOCAL_RANK" in ast.unparse(default)):
                    fallback = code(default) if default and constant(default) is not None else "-1"
                    read = f'int({change.package(call, "os")}.environ.get("LOCAL_RANK", {fallback}))'
                    change.edit_call(call, put={"default": read}, drop=["required"], neutral=True)
    for engine in engines if declared and not was_passed else ():
        if "args" in engine.given:
            rank = f'int({change.package(engine.call, "os")}.environ["LOCAL_RANK"])'
            change.insert_after(engine.call, f"{operand(engine.given['args'])}.local_rank = {rank}")
    fields = (
        re.search(rb"(?m)^\s+local_rank: .*field\(|def main\([^)]*local_rank", change.project.data(path))
        for path in paths
    )
    return declared or not was_passed or not any(fields)


def _is_all_ours(change: CodeChange, start: Start, ours: list[Start]) -> bool:
    scripts = {each.script for each in ours}
    return all(each.script in scripts for each in starts_in(change.project, start.job.source.path))


def _rewrite_lines(change: CodeChange, shell: str, own: list[Start]) -> bool:
    """Also the lines on branches that are not taken by default. False if one of `own` is not among them."""
    text, names = change.text(shell), {os.path.basename(start.script) for start in own}
    names |= {start.launch.script.shown for start in own if start.launch.is_module}
    others = [
        each
        for each in starts_in(change.project, shell)
        if each.launch.launcher == "deepspeed" and each not in own
    ]
    results = []
    for match in _LAUNCHER.finditer(text):
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if re.search(r"(?:^|\s)#|\b(?:echo|install|activate|srun|mpirun)\s|\s-[-\w]+\s+$", before):
            continue
        new, end, script = _torchrun(text, match.end())
        is_ours = os.path.basename(script.strip("\"'")) in names or (
            not script.rstrip("\"'").endswith(".py") and "$" in script and not others
        )
        if is_ours and new:
            change.replace_text(shell, match.start(), end, new)
        if is_ours:
            results.append(bool(new))
    return bool(results) and all(results)


def _torchrun(text: str, at: int) -> tuple[str, int, str]:
    """The new launcher and options, or "" if there are none; where the old end; and the script's word."""
    pieces, devices, possible = [], "", True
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
        elif flag in ("--include", "-i") and (
            local := re.fullmatch(r"localhost:(\d+(?:,\d+)*)", value.strip("\"'"))
        ):
            devices = local[1]
        elif (flag, value) != ("--num_nodes", "1"):
            possible = False
    script = match[2] if match else ""
    following = _NEXT.match(text, match.end()) if match else None
    if following and not script.rstrip("\"'").endswith(".py") and following[2].rstrip("\"'").endswith(".py"):
        return "", at, following[2]  # a variable holds the launcher's options
    if not any("--nproc_per_node" in piece for piece in pieces):
        pieces.insert(0, f" --nproc_per_node {devices.count(',') + 1 if devices else 'gpu'}")
    launcher = f"env CUDA_VISIBLE_DEVICES={devices} torchrun" if devices else "torchrun"
    return launcher + "".join(pieces) if possible else "", at, script


def _only_reader(engine: EngineCall, config: FoundConfig, paths: list[str]) -> bool:
    """Whether the flag that names the file goes to DeepSpeed, and the script never opens the file itself."""
    name, given = config.flag.lstrip("-").replace("-", "_"), engine.given.get("config")
    modules = engine.change.project.mentioning(f".{name}", among=paths)
    reads = [
        load for module in modules for load in module.loads.get(name, ()) if isinstance(load, ast.Attribute)
    ]
    return reads == [given] if given else name == "deepspeed_config" and not reads


def _translate_file(engine: EngineCall, config: FoundConfig, shell: str) -> None:
    change, old = engine.change, os.path.basename(config.file)
    path = os.path.normpath(
        os.path.join(change.project.root, os.path.relpath(config.file or ".", change.project.root))
    )
    places = list(re.finditer(rf"(?<![\w.-]){re.escape(old)}(?![\w.-])", change.text(shell)))
    if path not in change.project or len(places) != 1:
        return
    try:
        settings = translate(config.table, **engine.options)
        text = json.dumps(settings, indent=2)
    except (TypeError, ValueError, AttributeError, KeyError):
        return
    new = f"{os.path.splitext(old)[0]}.colossalai.json"
    change.create(os.path.join(os.path.dirname(path), new), text + "\n")
    change.replace_text(shell, *places[0].span(), new)
    change.note(Position(path), "config-translated", f"the launch now reads {new}")
