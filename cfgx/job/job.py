"""One job: the file that the user named, and what it leads to."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.job.forms import Form, find_form
from cfgx.schemas.plan_keys import WORLD_SIZE_INPUT

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.syntax.python import PythonRun
    from cfgx.syntax.python.opening import OpenedFile
    from cfgx.syntax.shell import ShellRun, Word

Kind = Literal["shell", "flags", "json", "yaml", "python"]

LAUNCH_CHOICE = "launch"
LAUNCH_INDEX = "launch#"
"""Given, the script is read as if it held only that one of its launches, counted from 0."""
LAUNCH_FILE = "launch.sh"
"""The script that starts a written job."""
_KIND_OF_SUFFIX: dict[str, Kind] = {
    ".py": "python",
    ".json": "json",
    ".hjson": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
}
SHELL_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch", ".pbs")
LIBRARIES = frozenset(
    {"accelerate", "apex", "colossalai", "deepspeed", "megatron", "numpy", "paddle", "torch", "transformers"}
)
"""Never read as part of a project, even from an example inside their own repositories."""
_LIBRARY_FLAGS = frozenset(
    {"--deepspeed", "--deepspeed_config", "--deepspeed_mpi", "--deepscale", "--deepscale_config"}
    | {"--config", "--host", "--port", "--world_size", "--rank", "--local_rank", "--backend", "--from_torch"}
)
"""What DeepSpeed and ColossalAI add to a script's parser."""


class Job:
    """The file that the user named, with the launches and Python files that it leads to.

    Each part is read when it is first asked for. `given` holds `--set` names that are no Plan keys.
    `evaluated` is the run of this shell script, where the caller has it already.
    """

    def __init__(
        self,
        source: Source,
        files: Files,
        given: Mapping[str, str],
        world_size: int | None = None,
        release: str | None = None,
        evaluated: ShellRun | None = None,
    ) -> None:
        self.form: Form | None = None
        """Set for a manifest or a log. `source` is then the job that was taken out of it."""
        self.unreadable: CfgxError | None = None
        """Why no job could be taken out of a manifest."""
        try:
            self.form = find_form(source)
        except CfgxError as error:
            self.unreadable = error
        self.source = self.form.source if self.form else source
        self.files = files
        self.given = given
        self.world_size = world_size
        self.release = release
        self._evaluated = evaluated
        self._scripts: dict[tuple[Word, str], str | None] = {}
        self.kind = self.form.kind if self.form else kind_of(source)
        self.used: set[str] = set()
        self.findings: list[Finding] = list(self.form.findings) if self.form else []
        self.model: Source | None = None
        """The model's config.json: the one that the user gave, or one that the reader finds."""
        self.chosen: Launch | None = None
        self.runs: list[PythonRun] = []
        self.request: dict[str, Any] = {}
        """The options of `read_job`, with which the job can be read again after an edit."""
        self.choices = 1
        """How many different launches `choose` had to choose from."""

    @property
    def folder(self) -> str:
        return os.path.dirname(self.source.path)

    def beside(self, name: str) -> Source | None:
        return self.files.read(os.path.join(self.folder, name))

    @cached_property
    def script_beside(self) -> Job | None:
        """The launch.sh of a written folder."""
        source = self.beside(LAUNCH_FILE)
        return None if source is None else Job(source, self.files, self.given)

    @cached_property
    def shell(self) -> ShellRun:
        from cfgx.job.launch.launchers import LAUNCHER_PROGRAMS
        from cfgx.syntax.shell import evaluate

        run = self._evaluated or evaluate(self.source, self.files, self.given, LAUNCHER_PROGRAMS)
        self.used |= run.used
        self.findings += run.findings
        return run

    @cached_property
    def launches(self) -> list[Launch]:
        if self.kind != "shell":
            return []
        from cfgx.job.launch import find_launches

        launches = find_launches(self.shell)
        if LAUNCH_INDEX not in self.given:
            return launches
        self.used.add(LAUNCH_INDEX)
        return [each for index, each in enumerate(launches) if str(index) == self.given[LAUNCH_INDEX]]

    def choose(self, launches: Sequence[Launch]) -> Launch:
        """The launch to read among those that train: the first, unless `--set launch=N` names another."""
        distinct = list({tuple(word.shown for word in run.arguments): run for run in launches}.values())
        self.choices = len(distinct)
        choice = self.given.get(LAUNCH_CHOICE)
        if choice is None:
            if len(distinct) > 1:
                message = f"the script can start {len(distinct)} different jobs; the first is read"
                hint = f"Choose another with --set {LAUNCH_CHOICE}=N."
                self.findings.append(
                    Finding("several-launches", "warning", message, distinct[0].position, hint)
                )
            self.chosen = distinct[0]
            return self.chosen
        self.used.add(LAUNCH_CHOICE)
        if choice not in map(str, range(1, len(distinct) + 1)):
            raise CfgxError(
                "invalid-option",
                f"the script has no launch {choice!r}",
                Position(self.source.path),
                f"Give --set {LAUNCH_CHOICE}=N with N from 1 to {len(distinct)}.",
            )
        self.chosen = distinct[int(choice) - 1]
        return self.chosen

    def script(self, launch: Launch) -> Source | None:
        """The Python file that `launch` starts, where it can be found."""
        key = launch.script, launch.folder
        if key not in self._scripts:
            self._scripts[key] = self.shell.locate(*key)
        path = None if launch.is_module else self._scripts[key]
        source = self.files.read(path) if path else None
        edited = launch.edited(source) if source else None
        if isinstance(edited, Unknown):
            message = (
                f"cannot determine the code of {launch.script.shown}, so it is not read: {edited.reason}"
            )
            finding = Finding("script-missing", "warning", message, edited.position or launch.position)
            self.findings += [finding] if finding not in self.findings else []
            return None
        return edited

    def module(self, launch: Launch) -> Source | None:
        """The project's file that `-m NAME` starts, where it can be found."""
        if not launch.is_module or not isinstance(name := launch.script.value, str):
            return None
        ends = (".py", "/__main__.py")
        words = (launch.script._replace(parts=(name.replace(".", "/") + end,)) for end in ends)
        path = next(filter(None, (self.shell.locate(word, launch.folder) for word in words)), None)
        source = self.files.read(path) if path else None
        edited = launch.edited(source) if source else None
        return None if isinstance(edited, Unknown) else edited

    def own_files(self) -> set[str]:
        """The files that were read for it, and those that its commands name."""
        found = {self.source.path, *self.files.opened}
        for command in self.shell.commands if self.kind == "shell" else ():
            for word in command.words:
                value = word.after(word.prefix.find("=") + 1) if word.prefix.startswith("-") else word
                if "." in value.shown and (path := self.shell.locate(value, command.folder)):
                    found.add(path)
        return found

    def ranks(self, launch: Launch | None) -> int | Unknown:
        """The world size that the train script finds when it asks."""
        world = self.world_size or (launch.world if launch else None)
        if isinstance(world, int):
            return world
        return Unknown("the job does not say how many GPUs it runs on", inputs=(WORLD_SIZE_INPUT,))

    def python(
        self,
        source: Source,
        launch: Launch | None = None,
        entries: Sequence[str] = (),
        known: Mapping[str, Any] | None = None,
    ) -> PythonRun:
        """Read a Python file, with the arguments and the environment that `launch` gives it."""
        from cfgx.job.launch.variables import launcher_options, launcher_variables
        from cfgx.syntax.python import evaluate

        environment = {name: word.value for name, word in launch.environment.items()} if launch else {}
        variables = launcher_variables(launch, self.ranks(launch))
        argv = None
        if launch:
            argv = [word.value if word.condition is None else word.condition for word in launch.arguments]
        run = evaluate(
            source,
            self.files,
            argv=argv,
            given=self.given,
            environment=environment | variables,
            entries=entries,
            known=known or {},
            libraries=LIBRARIES,
            library_flags=_LIBRARY_FLAGS,
            launcher_options=launcher_options(launch),
            fixed_variables=variables,
            may_set=launch.may_set if launch else None,
            find_file=partial(self._opened, launch) if launch and self.kind == "shell" else None,
            edited=launch.edited if launch else None,
        )
        self.runs.append(run)
        self.used |= run.used
        self.findings += run.findings
        return run

    def python_aside(self, source: Source, launch: Launch | None, entries: Sequence[str]) -> PythonRun:
        """As `python`, for a script whose framework is not modelled: no finding or other rule rests on it."""
        findings, runs = len(self.findings), len(self.runs)
        try:
            return self.python(source, launch, entries)
        finally:
            del self.findings[findings:], self.runs[runs:]

    def _opened(self, launch: Launch, path: str) -> OpenedFile | Unknown | None:
        """The file that the train script finds at `path`."""
        from cfgx.syntax.python.opening import OpenedFile
        from cfgx.syntax.shell import Word

        word = Word((path,), launch.position)
        if written := launch.written_file(word):
            doubt = first_unknown((written.unknown, written.condition))
            return OpenedFile(written.source, written.holes) if doubt is None else doubt
        found = self.shell.locate(word, launch.folder)
        source = self.files.read(found) if found else None
        return OpenedFile(source) if source else None


def kind_of(source: Source) -> Kind:
    """The syntax of a file: by its name, and by its text where the name does not tell."""
    suffix = os.path.splitext(source.path)[1].lower()
    if suffix in _KIND_OF_SUFFIX:
        return _KIND_OF_SUFFIX[suffix]
    code = re.sub(r"(?m)^[ \t]*(?:#|//).*\n?", "", source.text).lstrip()
    if code.startswith("--"):
        return "yaml" if code.startswith("---") else "flags"
    if suffix in SHELL_SUFFIXES or re.match(r"#!.*sh\b", source.text):
        return "shell"
    if code.startswith(("{", '"', "/*")):
        return "json"
    if re.search(r"(?m)^(?:from [\w.]+ import |import \w|def \w+\(|\w+ ?= ?dict\(|\w+ = )", code):
        return "python"
    return "yaml" if re.match(r"[\w-]+:(?:\s|$)", code) else "shell"
