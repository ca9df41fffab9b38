"""Which of a source's lines set up the job's environment, and the rows for those that are not carried."""

from __future__ import annotations

import posixpath

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.nodes import Assignment
from cfgx.syntax.shell.results import Word, file_key, locate
from cfgx.syntax.shell.state import Array, looks_like_options
from cfgx.syntax.shell.text import Text, flat, known
from cfgx.syntax.shell.tracing import Frame
from cfgx.translator.launch.carrying import Carrying
from cfgx.translator.launch.slicing import Slice
from cfgx.translator.launch.steps import Step
from cfgx.translator.launch.variables import ALWAYS_EXPORTED, OWN, PER_RANK, SET_BY_LAUNCHER, VISIBLE_GPUS
from cfgx.translator.output import Fate

CONFIGS = ("config", "deepspeed", "config_file", "cfg")
_DEEPSPEED_FILE = ".deepspeed_env"
_ONE_WORD = lazy_pattern(r"""#.*|\w+=[^\s"'*?$]*|""")
_FILE_TEST = lazy_pattern(r" -[defrswx] ")


class Environment:
    """`inner` holds the steps that run inside the wrappers, as they did in the source."""

    def __init__(self, carrying: Carrying, ranks_each: int) -> None:
        self.carrying, self.source, self.ranks_each = carrying, carrying.source, ranks_each
        level, steps = carrying.inner_level, carrying.source.steps
        self.inner = Slice(
            carrying.speller, [step for step in steps if step.level >= level], self._is_per_rank
        )
        self.scopes = [
            (carrying.top, [step for step in steps if step.level < level]),
            (self.inner, self.inner.steps),
        ]
        self.exported = {name for step in steps if step.exports for name in step.defines} | ALWAYS_EXPORTED
        self.exported |= self.source.starts[-1].command.environment.keys() - self.source.job.given.keys()
        self.of_command = self.reach(self.source.deciding)
        self.config_writers = self._find_config_writers()

    def choose(self, written: list[str]) -> None:
        """`written` are the writer's own lines, which need not stand twice."""
        for scope, steps in self.scopes:
            for step in steps:
                if step.kind == "environment" and not step.defines & OWN:
                    scope.keep(step)
                elif (name := self._export(step)) and not self._withheld(name):
                    scope.exported.add(name)
                    if scope is self.inner or f"export {step.shown}" not in written:
                        scope.keep(step)
                    if step in scope.refused:
                        scope.need([name], step.order)

    def add_support(self, paths: list[Text]) -> None:
        """Shell options that bear on a carried line, and the folders that one of them or of `paths` names."""
        for scope, steps in self.scopes:
            values = (self.source.variables.get(name) for name in scope.exported)
            named = [
                self.carrying.shown(text)
                for text in (*paths, *values)
                if text and not isinstance(text, Array)
            ]
            for step in steps:
                if step.kind == "folder" and self._is_named(step, named):
                    scope.keep(step)
            last = max((step.order for step in scope.kept), default=-1)
            for step in steps:
                if step.kind == "option" and step.order < last:
                    scope.keep(step)

    def record(self) -> None:
        kept = self.carrying.top.kept | self.inner.kept
        for scope, steps in self.scopes:
            for step in steps:
                if (name := self._export(step)) and step.exports and (verdict := self._withheld(name)):
                    self._row(step, *verdict)
                elif step not in kept:
                    self._record(step, scope)
                elif step.in_background:
                    self._row(
                        step, "equivalent", "it is carried over without its `&`, so launch.sh waits for it"
                    )
                elif name == "PYTHONPATH" and "megatron" in step.shown.lower():
                    note = (
                        "it is carried over, and a Megatron in that folder hides the installed megatron-core"
                    )
                    self._row(step, "manual", note)
        for step in self.source.passed_over:
            if step.kind in ("other", "environment", "folder"):
                self._row(
                    step, "manual", "it runs after the launch or in parallel with it, and is not carried over"
                )
        for keyword, step in self.source.around:
            if keyword != "if":
                note = "launch.sh starts the job once, not in a loop; if you start it again, the job resumes"
                self.carrying.row(f"{keyword} {step.shown}", step.position, "manual", note)
            elif not step.reads or _FILE_TEST.search(step.shown):
                note = "launch.sh starts the job without this test"
                self.carrying.row(f"{keyword} {step.shown}", step.position, "manual", note)
        for command in self.source.redirected:
            note = "launch.sh prints to its own output, and leaves the source's log as it is"
            self.carrying.row("> FILE", command.position, "equivalent", note)
        if self.source.in_background:
            note = "launch.sh runs the job in the foreground; put `&` after launch.sh to detach it"
            self.carrying.row("&", self.source.launch.position, "equivalent", note)

    def _find_config_writers(self) -> list[tuple[Frame, ...]]:
        """The commands that write a config of the launch, each with the nodes around it."""
        source = self.source
        options = (*source.launcher_options, *source.options)
        fields = [field for each in options if each.name.endswith(CONFIGS) for field in each.values]
        keys = {
            file_key(self.carrying.shown(field), folder)
            for field in fields
            for folder in (".", source.launch.folder)
        }
        return [frames for key, frames in source.tracer.writes if key in keys]

    def _record(self, step: Step, scope: Slice) -> None:
        name, why = self._export(step), scope.refused.get(step)
        if any(frame.node is step.node for frames in self.config_writers for frame in frames):
            self._row(step, "equivalent", "it writes a config, whose settings are listed separately")
        elif name in scope.pinned:
            self._row(step, "equivalent", "it is written with the value that it has in the source")
        elif why and (name or step.kind not in ("assignment", "test", "jump")):
            self._row(step, "manual", why)
        elif why and step.kind == "assignment" and step.defines & self.carrying.output.inputs.keys():
            self._row(step, "manual", f"{why}, so set the variable yourself")
        elif step.kind == "environment":
            self._row(step, "equivalent", "launch.sh sets this variable itself")
        elif step.kind == "folder":
            self._row(step, "inert", "the job makes its own folders, in OUTPUT_DIR")
        elif step.kind == "message":
            self._row(step, "inert", "it only prints")
        elif step.in_background:
            self._row(step, "inert", "it runs in the background, where nothing that it sets reaches the job")

    def _row(self, step: Step, fate: Fate, note: str) -> None:
        text = f"export {step.shown}" if self._export(step) else step.shown
        self.carrying.row(text, step.position, fate, note)

    def _export(self, step: Step) -> str:
        """The name of the exported variable that a step assigns."""
        name = step.node.name if step.kind == "assignment" and isinstance(step.node, Assignment) else ""
        return name if name in self.exported else ""

    def _withheld(self, name: str) -> tuple[Fate, str] | None:
        """Why the job does not get a variable that the source exports."""
        if name in SET_BY_LAUNCHER:
            return "equivalent", "launch.sh and torchrun set it for the written job's ranks"
        if name in OWN:
            return "equivalent", "launch.sh sets this variable itself"
        value = self.source.variables.get(name)
        if not value or isinstance(value, Array):
            return None
        if name in self.of_command and (looks_like_options(value) or ".py" in flat(value)):
            return "equivalent", "it holds the source's command, which the written one replaces"
        if self.carrying.is_in_checkpoints(self.carrying.shown(value)):
            return "manual", "it points into the source's checkpoint folder"
        devices = known(value) if name == VISIBLE_GPUS else None
        if isinstance(devices, str) and devices and devices.count(",") + 1 < self.ranks_each:
            return "manual", f"the written job needs {self.ranks_each} GPUs on a node"
        return None

    def _is_per_rank(self, step: Step) -> str:
        is_task_a_rank = self.source.launch.launcher in ("srun", "mpirun")
        reads_rank = step.reads & (PER_RANK | {"LOCAL_RANK", "RANK"})
        return (
            "it is for one rank, and a task now starts all ranks of its node"
            if is_task_a_rank and reads_rank
            else ""
        )

    def _is_named(self, step: Step, named: list[str]) -> bool:
        fields = self.source.tracer.fields_of.get(id(step.node), [])[1:]
        folders = [
            posixpath.normpath(self.carrying.shown(field))
            for field in fields
            if not flat(field).startswith("-")
        ]
        is_allowed = bool(folders) and not any(map(self.carrying.is_in_checkpoints, folders))
        return is_allowed and any(
            f"{folder}/" in f"{path}/" or f"{folder}:" in path for folder in folders for path in named
        )

    def reach(self, names: set[str]) -> set[str]:
        """`names`, and the variables that their values are made from."""
        found, pending = set(names), list(names)
        while pending:
            for step in self.carrying.top.definitions.get(pending.pop(), ()):
                pending += step.reads - found
                found |= step.reads
        return found


def deepspeed_exports(carrying: Carrying, is_wrapped: bool) -> list[str]:
    """What DeepSpeed's launcher exports on several nodes. It may be secret, so it stays in its file."""
    job, launch = carrying.source.job, carrying.source.launch
    if launch.launcher != "deepspeed" or launch.nodes == 1:
        return []
    path = locate(job.files, job.source.path, Word((_DEEPSPEED_FILE,), launch.position), launch.folder)
    file = job.files.read(path) if path else None
    if file is None:
        return []
    if is_wrapped or "=" not in file.text or not all(map(_ONE_WORD.fullmatch, file.text.splitlines())):
        note = "torchrun does not read it, so export its variables"
        carrying.row(_DEEPSPEED_FILE, launch.position, "manual", note)
        return []
    carrying.row(_DEEPSPEED_FILE, launch.position, "equivalent", "launch.sh exports its variables")
    return [f"[[ ! -f {_DEEPSPEED_FILE} ]] || export $(grep -v '^#' {_DEEPSPEED_FILE})"]
