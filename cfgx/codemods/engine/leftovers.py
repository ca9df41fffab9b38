"""What a migration did not reach: files with no job, links, and commands in the docs."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cfgx.base.files import to_text
from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.codemods.engine.edits import PREFIX
from cfgx.codemods.engine.launches import starts_in
from cfgx.codemods.engine.project import Project
from cfgx.job.job import SHELL_SUFFIXES

_LAUNCHERS = {"deepspeed": r"deepspeed|ds", "colossalai": r"colossalai +run"}
_TOOLS = {"deepspeed": r"|\bds_report\b|zero_to_fp32\.py ", "colossalai": r"|colossalai check"}
_LAUNCH_LEFT = f"# {PREFIX} launcher:"
_OTHER_SCRIPTS = (".yaml", ".yml", ".ipynb", ".mk", ".zsh", ".bat", ".ps1", ".job", ".lsf", ".sub")
_TRAINERS = rb"TrainingArguments|DeepSpeedPlugin|DeepSpeedStrategy"


def _launch_pattern(package: str) -> str:
    command_start = r"(?:^|[;&|`$(] *|\w=\S* +|(?:nohup|srun|exec|time) +)[ \t]*"
    return rf"{command_start}(?:{_LAUNCHERS[package]}) +(?=[-$\"\\]|\S+\.py)"


def first_import(data: bytes, package: str) -> int:
    """The line on which a Python file imports the package, else 0. Nothing is parsed."""
    name = package.encode()
    pattern = (
        rb"""(?m)^[ \t]*(?:from +|import +(?:[\w.]+(?: as \w+)?, *)*)%s\b|import(?:_module|__)\(["']%s\b"""
    )
    found = name in data and re.search(pattern % (name, name), data)
    return data.count(b"\n", 0, found.start()) + 1 if found else 0


def needs(path: str, data: bytes, package: str) -> bool:
    """Whether a file may need the package to be installed."""
    if _LAUNCH_LEFT.encode() in data:
        return True
    if path.endswith(".py"):
        return bool(first_import(data, package) or (package == "deepspeed" and re.search(_TRAINERS, data)))
    pattern = rf"(?m){_launch_pattern(package)}|(?:import|from) {package}\b"
    return package.encode() in data and bool(re.search(pattern, to_text(data)))


def without_a_job(project: Project, paths: Iterable[str], package: str) -> Iterator[Finding]:
    """One finding for each folder in which some of `paths` import the package."""
    folders: dict[str, list[Position]] = {}
    failed = {finding.position.path for finding in project.findings if finding.position}
    for path in paths:
        if path not in failed and (line := first_import(project.data(path), package)):
            folders.setdefault(os.path.dirname(path), []).append(Position(path, line))
    for first, *others in folders.values():
        files = f"this file and {len(others)} beside it import" if others else "this file imports"
        if first.path in project:
            message = f"{files} {package}, but no job that cfgx can migrate was found there"
            hint = "If it trains, give a PATH that holds the whole job, or migrate it by hand."
            yield Finding("no-job-found", "warning", message, first, hint)
        else:
            message = f"{files} {package}, outside PATH, where nothing is changed"
            yield Finding("outside-path", "warning", message, first, "Give a PATH that holds it too.")


def launched_without_a_job(project: Project, paths: Iterable[str], package: str) -> Iterator[Finding]:
    """A job under a trainer library may show the package only in its launch line."""
    for path in paths if package in _LAUNCHERS else ():
        if path.endswith(SHELL_SUFFIXES) and needs(path, project.data(path), package):
            message = f"this script uses {package}, but no job that cfgx can migrate was found"
            hint = "If a trainer library builds the engine, `cfgx convert` can move the job."
            yield Finding("no-job-found", "warning", message, Position(path), hint)


def skipped_links(project: Project, links: Iterable[str]) -> Iterator[Finding]:
    """The links to code that is not among the project's files. One to a folder of data is of no interest."""
    root = os.path.realpath(project.root)
    for link in links:
        inside = os.path.normpath(os.path.join(project.root, os.path.relpath(os.path.realpath(link), root)))
        if os.path.isdir(link):
            is_read = not project.surroundings.is_outside(inside)
            is_code = not is_read and any(any(Path(link).glob(each)) for each in ("*.py", "*.sh", "*/*.py"))
        else:
            is_read, is_code = inside in project, link.endswith((".py", *SHELL_SUFFIXES))
        if is_code and not is_read:
            message = f"this link to {os.readlink(link)} is not followed, so that code is not migrated"
            yield Finding(
                "link-skipped", "warning", message, Position(link), "Run the codemod on its target."
            )


def stale_commands(
    project: Project, scripts: Sequence[str], package: str, contents: Mapping[str, bytes]
) -> Iterator[Finding]:
    """The lines of docs and shell scripts that install `package`, or start migrated `scripts` with it.

    `contents` has the new bytes of each changed file.
    """
    folders = {folder for script in scripts for folder in project.folders_above(os.path.dirname(script))}
    for path in project.paths:
        name = os.path.basename(path).lower()
        is_doc = name.endswith((".md", ".rst")) or name.startswith(("readme", "dockerfile", "makefile"))
        is_above = os.path.dirname(path) in folders
        is_near = is_above or os.path.basename(os.path.dirname(path)) in ("bin", "scripts")
        is_doc = is_doc or name.endswith(_OTHER_SCRIPTS) or (is_near and "." not in name)
        if is_doc and package.encode() in project.data(path):
            yield from _stale_in(to_text(project.data(path)), path, scripts, package, is_above)
        elif path.endswith(SHELL_SUFFIXES) and package.encode() in project.data(path):
            text = to_text(contents.get(path, project.data(path)))
            starts = starts_in(project, path) if re.search(_launch_pattern(package), text, re.M) else []
            # A launch that is understood has been rewritten, has a TODO, or is another job's.
            unclear = () if _LAUNCH_LEFT in text or any(start.script for start in starts) else scripts
            yield from _stale_in(re.sub(r"(?m)^[ \t]*#.*", "", text), path, unclear, package, is_above)


def _stale_in(
    text: str, path: str, scripts: Collection[str], package: str, is_above: bool
) -> Iterator[Finding]:
    folder = os.path.dirname(path)
    for found in re.finditer(r"(?:.*\\\r?\n)*.+", text):
        command = " ".join(found[0].replace("\\", " ").split())
        if package not in command and "ds" not in command and "zero_to" not in command:
            continue
        named = re.findall(r"[\w./-]+\.py\b|(?<=--module )[\w.]+", command)
        files = [
            each.lstrip("./") if each.endswith(".py") else f"{each.replace('.', '/')}.py" for each in named
        ]
        files += (os.path.basename(each) for each in named if os.path.isabs(each))
        starts_one = any(
            f"/{script}".endswith(f"/{file}") and ("/" in file or script.startswith(folder) or not is_above)
            for script in scripts
            for file in files
        )
        # As a Dockerfile, a YAML file or a notebook spells a command.
        bare = re.sub(r"""^(?:CMD|ENTRYPOINT|RUN|-|[\w-]+:)\s|[][",!@]""", " ", command)
        if starts_one and any(re.search(_launch_pattern(package), each) for each in (command, bare)):
            hint = "Start the script with torchrun, as in `torchrun --nproc_per_node N train.py`."
        elif is_above and re.search(
            rf"pip3? install .*(?<![\w/-]){package}(?![\w/-]){_TOOLS[package]}", command
        ):
            hint = f"The migrated jobs no longer use {package}."
        else:
            continue
        where = Position(path, text.count("\n", 0, found.start()) + 1)
        shown = command if len(command) <= 80 else f"{command[:77]}..."
        yield Finding("stale-command", "warning", f"this command is out of date: {shown}", where, hint)
