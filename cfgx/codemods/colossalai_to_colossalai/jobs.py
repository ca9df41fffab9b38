"""A ColossalAI job: the script that launches, all that it imports, and the configs that it is given."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from cfgx.codemods.colossalai_to_colossalai.names import LEGACY, current
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.launches import starts_of
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import arguments, attribute_of, call_of, constant, last_name, parent
from cfgx.codemods.engine.project import Project
from cfgx.frameworks.colossalai import LAUNCH_TAKES_CONFIG, NAME
from cfgx.frameworks.torch import SUITS_CURRENT_COLOSSALAI
from cfgx.job.pins import Pin, find_pin
from cfgx.schemas.releases import at_least, latest

WITHOUT_CONFIG = LAUNCH_TAKES_CONFIG.before
"""The first release that a job can be upgraded to."""
GPC = f"{LEGACY}.core.global_context"
INITIALIZE = f"{LEGACY}.initialize"
_FIRST_PARAMETERS = {"launch": 4, "launch_from_slurm": 2, "launch_from_openmpi": 2, "launch_from_torch": 0}
_SETTING = re.compile(rb"(?m)^(?:BATCH_SIZE|NUM_EPOCHS|parallel|fp16|zero|gradient_accumulation) *=")
_CODE = re.compile(rb"(?m)^(?:def|class) |launch\w*\(")


class ColossalJob(NamedTuple):
    """The files of one ColossalAI job, and every place where they name the library."""

    launches: list[ast.Call]
    entries: list[str]
    """The files that are run."""
    configs: list[str]
    modules: list[Module]
    """Those of its files that name ColossalAI or titans."""
    references: list[tuple[ast.expr, str]]

    def calls(self, *last_names: str) -> list[ast.Call]:
        named = (node for node, name in self.references if name.rpartition(".")[2] in last_names)
        return [call for node in named if (call := call_of(node))]

    def naming(self, prefix: str) -> list[ast.expr]:
        """The references that lead to `prefix` or into it, under today's names."""
        return [node for node, name in self.references if f"{current(name)}.".startswith(f"{prefix}.")]

    @property
    def initializers(self) -> list[ast.Call]:
        named = (node for node, name in self.references if current(name) == INITIALIZE)
        return [call for node in named if (call := call_of(node))]

    def engine_members(self, project: Project) -> Iterator[ast.Attribute]:
        """Each `engine.x` in the job's files. An engine is known by its name, so nothing has to follow it."""
        stores = (parent(call) for call in self.initializers)
        targets = [each.targets[0] for each in stores if isinstance(each, ast.Assign)]
        names = {"engine", *(last_name(each.elts[0]) for each in targets if isinstance(each, ast.Tuple))}
        names -= {"", "_"}
        for module in project.mentioning(sorted(names), among=project.below(*self.entries)):
            for name, loads in module.loads.items():
                if name in names or name.endswith("_engine"):
                    owners = (each for each in loads if not project.flow.name(each).startswith(NAME))
                    yield from filter(None, map(attribute_of, owners))

    @property
    def is_from_before_legacy(self) -> bool:
        """Whether it launches, or builds its engine, by a name outside `colossalai.legacy`."""
        return any(
            (is_launcher(name) or current(name) == INITIALIZE) and not name.startswith(LEGACY)
            for _, name in self.references
        )


def find_jobs(project: Project, *needs: list[str]) -> list[ColossalJob]:
    """One for each file that launches, and one for each other file with `needs` that is in no job."""
    jobs = []
    for module in project.mentioning(NAME, ["launch(", "launch_from_"]):
        named = project.flow.references(module, NAME)
        launches = [c for node, name in named if is_launcher(name) and (c := call_of(node))]
        if launches:
            jobs.append(_job(project, module.path, launches))
    taken = {module.path for job in jobs for module in job.modules}
    rest = [path for path in project.python_paths if path not in taken]
    for module in project.mentioning(NAME, *needs, among=rest):
        jobs.append(ColossalJob([], [module.path], [], [module], project.flow.references(module, NAME)))
    return jobs


def is_launcher(qualified: str) -> bool:
    package, _, name = qualified.rpartition(".")
    return name in _FIRST_PARAMETERS and package.removesuffix(".initialize") in (NAME, LEGACY)


def _job(project: Project, path: str, launches: list[ast.Call]) -> ColossalJob:
    above = project.above(path)
    entries = [each for each in above if not project.importers(each) or b"__main__" in project.data(each)]
    configs = list(dict.fromkeys(c for call in launches for c in _configs(project, call, entries or [path])))
    modules = project.mentioning([NAME, "titans", "gpc"], among=project.below(*above, *configs))
    references = [found for module in modules for found in project.flow.references(module, NAME)]
    return ColossalJob(launches, entries or [path], configs, modules, references)


def config_argument(project: Project, call: ast.Call) -> ast.expr | None:
    """The launch's config. By position it is told from today's first parameter by its kind or the count."""
    given = arguments(call)
    if "config" in given or not call.args or isinstance(call.args[0], ast.Starred):
        return given.get("config")
    first, name = call.args[0], project.flow.name(call.func)
    needed = _FIRST_PARAMETERS[name.rpartition(".")[2]]
    stated = len(call.args) + sum(each in given for each in ("rank", "world_size", "host", "port"))
    if name.startswith(LEGACY) or (
        needed and stated == needed + 1 and not _is_backend(project, call.args[-1])
    ):
        return first
    if needed:
        return first if any(is_table(node) for node, _ in project.flow.origins(first)) else None
    return None if _is_backend(project, first) else first


def _is_backend(project: Project, node: ast.expr) -> bool:
    return project.flow.value(node) in ("nccl", "gloo", "hccl", "mpi") or "backend" in last_name(node).lower()


def is_table(node: ast.AST) -> bool:
    return isinstance(node, ast.Dict) or (isinstance(node, ast.Call) and last_name(node.func) == "dict")


def _configs(project: Project, call: ast.Call, entries: list[str]) -> list[str]:
    """Those that the call names, else --config, else the launch lines', else all that lie near the script."""
    given = config_argument(project, call)
    sources = [node for node, _ in project.flow.origins(given) if not is_table(node)] if given else []
    if not sources:
        return []
    folder = os.path.dirname(entries[0])

    def located(names: list[object]) -> list[str]:
        bases = project.folders_above(folder)
        paths = [[os.path.normpath(os.path.join(b, n)) for b in bases] for n in names if isinstance(n, str)]
        return [found for each in paths if (found := next((p for p in each if p in project), None))]

    named = located([constant(node) for node in sources])
    if len(named) == len(sources):
        return named
    wanted = {os.path.abspath(each) for each in project.configs}
    chosen = [path for path in project.python_paths if os.path.abspath(path) in wanted] if wanted else []
    options = [(start, start.launch.argument("--config")) for start in starts_of(project, entries)]
    started = located([word.shown for _, word in options if word is not None])
    if chosen:
        return named + chosen + started
    near = [
        path
        for path in project.python_paths
        if path.startswith(os.path.join(folder, ""))
        and _SETTING.search(project.data(path))
        and not _CODE.search(project.data(path))
    ]
    return named + (started if started and len(started) == len(options) else started + near)


def pin_of(project: Project, path: str, package: str = NAME) -> Pin | None:
    if project.pinned(path, package) is None:
        return None
    pins = (
        find_pin(project.files, folder, package) for folder in project.folders_above(os.path.dirname(path))
    )
    return next(filter(None, pins), None)


def _is_new_enough(pinned: str, target: str | None) -> bool:
    return at_least(NAME, pinned, target) if target else not LAUNCH_TAKES_CONFIG.holds_in(pinned)


def move_pin(change: CodeChange, path: str) -> None:
    """Jobs under one pin all make this edit, so none moves without the others."""
    project = change.project
    pin, target = pin_of(project, path), project.target_release or latest(NAME)
    if pin is None or _is_new_enough(pin.release, project.target_release):
        return
    where = os.path.normpath(pin.position.path)
    if where not in project:
        message = f"{os.path.basename(where)} pins {NAME} {pin.release}, and is not among the files to change"
        change.todo(change.anchor, "pin", message, f"Pin {target} there.")
        return
    lines = change.text(where).split("\n")
    found = re.search(rf"(?i){NAME}[^=~]*[=~]=\s*([\w.+*]+)", lines[pin.position.line - 1])
    assert found is not None
    offset = sum(len(line) + 1 for line in lines[: pin.position.line - 1])
    change.replace_text(where, offset + found.start(1), offset + found.end(1), target)
    torch = pin_of(project, path, "torch")
    if torch and not SUITS_CURRENT_COLOSSALAI.holds_in(torch.release):
        message = f"{NAME} {target} does not install beside torch {torch.release}"
        change.todo(torch.position, "pin", message, "Pin torch 2.5.1, and the packages that go with it.")
