"""megatron->megatron: a Megatron-DeepSpeed launch whose JSON offloads the optimizer gets the flags for it.

Megatron hands DeepSpeed its own optimizer, which raises ZeRORuntimeException unless it is the CPU class.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.base.files import Files, Source
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.launches import Start, starts_in
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared.deepspeed_configs import FoundConfig, Open, configs_of_launch
from cfgx.job.job import SHELL_SUFFIXES, Job
from cfgx.job.launch import Launch
from cfgx.translator.megatron import likeness

_RULE = "offload-optimizer"
_CONFIG_FLAG = re.compile(r"--deepspeed[_-]config\b")
_STAGE_FLAG = re.compile(r"--zero-stage[= ]+\d\b")
_TORCH_ADAM = "--cpu-torch-adam"


def migrate(project: Project) -> Iterator[CodeChange]:
    for path in project.paths:
        if path.endswith(SHELL_SUFFIXES) and re.search(rb"--deepspeed[_-]config", project.data(path)):
            starts = starts_in(project, path)
            needs = [
                (start, config, _missing(start, config)) for start in starts if (config := _offloading(start))
            ]
            if any(flags or _TORCH_ADAM in _flags(start.launch) for start, _, flags in needs):
                yield _fix(project, path, starts, needs)


def _flags(launch: Launch) -> list[str]:
    return [word.prefix.partition("=")[0] for word in launch.arguments if word.prefix.startswith("--")]


def _offloading(start: Start) -> FoundConfig | None:
    if not likeness(start.launch.arguments) or "--deepspeed" not in _flags(start.launch):
        return None
    for config in configs_of_launch(start):
        stated = [
            config.get(f"zero_optimization.{key}") for key in ("offload_optimizer.device", "cpu_offload")
        ]
        offloads = any(not isinstance(value, Open) and value in ("cpu", "nvme", True) for value in stated)
        if offloads and config.get("zero_force_ds_cpu_optimizer", True) is True and _stage(config) != 0:
            return config
    return None


def _stage(config: FoundConfig) -> int | None:
    stage = config.get("zero_optimization.stage", 0)
    return stage if isinstance(stage, int) else None


def _value(start: Start, flag: str, default: str) -> str:
    word = start.launch.argument(flag)
    return default if word is None else word.shown


def _missing(start: Start, config: FoundConfig) -> list[str]:
    flags, stage = _flags(start.launch), _stage(config) or 0
    wanted = ["--cpu-optimizer", "--no-pipeline-parallel"] if stage >= 2 else ["--cpu-optimizer"]
    missing = [flag for flag in wanted if flag not in flags]
    # A job runs without this one, so it is no reason to touch a launch.
    if missing and stage == 3 and _value(start, "--zero-stage", "1") != "3":
        missing.append("--zero-stage 3")
    return missing


def _fix(
    project: Project, path: str, starts: list[Start], needs: list[tuple[Start, FoundConfig, list[str]]]
) -> CodeChange:
    start, config, flags = next((need for need in needs if need[2]), needs[0])
    change = CodeChange(project, start.launch.position)
    steps = [f"add {' '.join(flags)}"] if flags else []
    if _TORCH_ADAM in _flags(start.launch):
        steps.append(f"drop {_TORCH_ADAM}")
    step = " and ".join(steps)
    if any(_value(each, "--optimizer", "adam") != "adam" for each, _, _ in needs):
        message = "the config offloads the optimizer, and --cpu-optimizer builds only Adam"
        change.block(change.anchor, _RULE, message, "Use Adam, or take the offload out of the config.")
    elif "--no-pipeline-parallel" in flags and _value(start, "--pipeline-model-parallel-size", "1") != "1":
        message = "DeepSpeed's pipeline refuses ZeRO stages 2 and 3"
        change.block(change.anchor, _RULE, message, f"Make the pipeline degree 1, then {step}.")
    else:
        text = change.text(path)
        edits = _edits(text, flags)
        if _cures(project, path, _edited(text, edits), starts):
            for begin, end, new in edits:
                change.replace_text(path, begin, end, new)
        else:
            message = "the config offloads the optimizer, and the flags for that cannot be placed safely"
            change.block(change.anchor, _RULE, message, f"In the launch that offloads, {step}.")
    change.note(change.anchor, _RULE, f"the config offloads the optimizer, so cfgx had to {step}")
    for section in ("optimizer", "scheduler"):
        if section in config.table:
            message = f"the config's {section} block is dead, since Megatron passes its own"
            change.note(config.position, "dead-section", message, "Remove the block.", "warning")
    return change


def _edits(text: str, flags: list[str]) -> list[tuple[int, int, str]]:
    def in_code(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        lines = (
            (found, text[text.rfind("\n", 0, found.start()) + 1 : found.start()])
            for found in pattern.finditer(text)
        )
        return [found for found, before in lines if not re.search(r"(?:^|\s)#", before)]

    edits = [(found.start(), found.end(), "") for found in in_code(re.compile(rf"{_TORCH_ADAM}\b ?"))]
    if "--zero-stage 3" in flags and (stated := in_code(_STAGE_FLAG)):
        edits += [(found.end() - 1, found.end(), "3") for found in stated]
        flags = flags[:-1]
    added = "".join(f"{flag} " for flag in flags)
    return sorted(edits + [(found.start(), found.start(), added) for found in in_code(_CONFIG_FLAG) if added])


def _edited(text: str, edits: list[tuple[int, int, str]]) -> str:
    for begin, end, new in reversed(edits):
        text = text[:begin] + new + text[end:]
    return text.replace("\r\n", "\n")


def _cures(project: Project, path: str, text: str, starts: list[Start]) -> bool:
    """Read the edited script: each launch that offloads must now be whole, and the others as they were."""
    job = Job(Source(path, text), Files({path: text}), project.given, project.world_size)
    if len(job.launches) != len(starts):
        return False
    for old, launch in zip(starts, job.launches, strict=True):
        new = Start(job, launch, old.script)
        if _offloading(old):
            config = _offloading(new)
            if config is None or _missing(new, config) or _TORCH_ADAM in _flags(launch):
                return False
        elif [word.shown for word in launch.arguments] != [word.shown for word in old.launch.arguments]:
            return False
    return True
