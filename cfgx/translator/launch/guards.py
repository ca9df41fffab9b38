"""Checks at the start of launch.sh, so that none of the source's variables is set in vain."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.codegen.launcher import Nodes
from cfgx.codegen.shell import word
from cfgx.schemas.plan_keys import weight
from cfgx.syntax.shell.nodes import CommandList, Simple
from cfgx.syntax.shell.results import Hole
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import Text, flat, known
from cfgx.syntax.shell.tracing import Frame, all_expansions
from cfgx.syntax.shell.usage import literal_text, names_read, walk
from cfgx.translator.launch.environment import CONFIGS, Environment
from cfgx.translator.launch.meeting import COUNTS
from cfgx.translator.launch.saving import saving_option
from cfgx.translator.launch.source import Option, normal_flag
from cfgx.translator.launch.variables import (
    ARRAY_TASKS,
    FIXED,
    GIVEN_OUTPUT,
    OWN,
    PER_ARRAY_TASK,
    PER_RUN,
    SET_BY_LAUNCHER,
    UNUSED,
    VISIBLE_GPUS,
    is_ambient,
)
from cfgx.translator.own_code import own_source

_FUNCTIONS = {
    FIXED: [
        "# These fed values that now stand in the written files.",
        f"{FIXED}() {{",
        '    if [[ -n $2 && $2 != "$3" ]]; then',
        """        echo "This job was written for $1='$3', and cannot take another value." >&2""",
        '        echo "To change it, convert again with --set ${1#?}=VALUE." >&2',
        "        exit 1",
        "    fi",
        "}",
    ],
    UNUSED: [f'{UNUSED}() {{ [[ -z $2 ]] || echo "In this job, $1 does not set $3." >&2; }}'],
    PER_RUN: [
        "# With another value the source saves in another folder, so that no run resumes another.",
        f"{PER_RUN}() {{",
        f'    if [[ -z ${GIVEN_OUTPUT} && -n $2 && $2 != "$3" ]]; then',
        "        OUTPUT_DIR+=-${2//[^a-zA-Z0-9.-]/_}",
        '        echo "For this value of $1, OUTPUT_DIR is $OUTPUT_DIR." >&2',
        "    fi",
        "}",
    ],
    PER_ARRAY_TASK: [
        "# Each task of the array is a run of its own.",
        f"{PER_ARRAY_TASK}() {{ [[ -z $2 ]] || OUTPUT_DIR+=/$3-$2; }}",
    ],
}
_FLAG = lazy_pattern(r"(?<![\w-])--[\w-]+")
_REPORTS = lazy_pattern(r"wandb|tensorboard|report.to|run.name|--log|--save|--eval|--profil|output.dir")
_FROM_ENVIRONMENT = lazy_pattern(r"""(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)["'](?!\]\s*=[^=])""")
_OF_LIBRARIES = ("HF_", "TRANSFORMERS_", "TOKENIZERS_", "WANDB_", "NCCL_", "CUDA_", "TORCH", "PYTHON", "OMP_")
_NEVER = (OWN | SET_BY_LAUNCHER | {VISIBLE_GPUS}) - {"WORLD_SIZE"}


class Guard(NamedTuple):
    function: str
    name: str
    detail: str
    """The value that the job was written for, or the flag that the variable fed."""

    @property
    def line(self) -> str:
        return f"""{self.function} '${self.name}' "${{{self.name}-}}" {word(self.detail)}"""


def functions_for(guards: Iterable[Guard]) -> list[str]:
    used = {guard.function for guard in guards}
    return [line for name, lines in _FUNCTIONS.items() if name in used for line in lines]


class Guards:
    """Finds what the user may set for one run, and where each such variable went.

    A name here is a variable's, or the number of an argument. `written` is the text of the writer's part.
    """

    def __init__(self, environment: Environment, nodes: Nodes, written: str) -> None:
        self.environment, self.nodes, self.written = environment, nodes, written
        self.carrying, self.source = environment.carrying, environment.source
        self.found: dict[str, Guard] = {}
        handed = self.carrying.handed
        self.carried = [option for option, spelt in handed if all(each in written for each in spelt.words)]
        self.settings = {normal_flag(each.spelling): each for each in self.carrying.output.reading.settings}

    def find(self) -> list[Guard]:
        source = self.source
        for option in source.launcher_options:
            if option.name in COUNTS and not source.is_written:
                self._count(option)
        for option in source.options:
            self._option(option)
        # What decides which flags there are. The values among them have been seen to above.
        fields = [field for start in source.starts for field in start.fields]
        values = self._names([each.part for field in fields for each in all_expansions(field)])
        self._fix(self._reach(source.deciding, values))
        for frames in self.environment.config_writers:
            self._fix(self._reach(self._names(_content(frames))))
        self._read_by_program()
        if source.is_written:  # the writer's own variables, such as TRAIN_SCRIPT, may be the new job's too
            self.found = {
                name: each for name, each in self.found.items() if f"${{{name}:" not in self.written
            }
        if source.is_written:
            folders = [Guard(*each) for each in source.guards if each[0] in (PER_RUN, PER_ARRAY_TASK)]
        else:
            folders = self._own_folders()
        for guard in source.guards:
            if guard not in folders:
                self.found.setdefault(guard[1], Guard(*guard))
        return [*self.found.values(), *folders]

    def _own_folders(self) -> list[Guard]:
        """What tells the source's runs apart. Without a known folder, any use of a task's number does."""
        source, top = self.source, self.carrying.top
        option = saving_option(self.carrying.output, source)
        fields = option.values[:1] if option else []
        names = self._behind(fields)
        used = names if fields else {*top.needed, *source.deciding, *self.environment.of_command}
        tasks = [Guard(PER_ARRAY_TASK, name, "task") for name in sorted(used & ARRAY_TASKS)]
        # A variable without a default that starts a longer path, such as $SCRATCH, is the site's.
        roots = [field[0].hole for field in fields if flat(field)[1:]]
        names -= {hole.name for hole in roots if isinstance(hole, Hole) and hole.name.isidentifier()}
        names -= {name for name, guard in self.found.items() if guard.function == FIXED}
        chosen = {
            *source.tracer.defaulted,
            *source.job.given,
            *top.parsed_options,
            *self.carrying.output.inputs,
        }
        runs = [
            Guard(PER_RUN, name, self._value(name))
            for name in sorted(names)
            if _is_the_users(name) and (name in chosen or name not in top.definitions)
        ]
        return [*runs, *tasks]

    def _read_by_program(self) -> None:
        """What the source's own Python took from the environment. The written job does not run that code."""
        output = self.carrying.output
        program = None if self.source.is_written else own_source(self.source.job)
        if (
            program is None
            or output.reading.dialect == "megatron"
            or (output.reading.dialect == output.target == "huggingface")
        ):
            return
        for name in _FROM_ENVIRONMENT.findall(program.text):
            if name.startswith(_OF_LIBRARIES) or not _is_the_users(name):
                continue
            if name in self.source.job.given:
                self._fix({name})
            elif name in self.source.tracer.defaulted or name not in self.carrying.top.definitions:
                self.found.setdefault(name, Guard(UNUSED, name, "what the source's program took from it"))

    def _count(self, option: Option) -> None:
        number, each = self.nodes
        count = {"nodes": number, "ranks": each, "world": number * each}[COUNTS[option.name]]
        for name in self._behind(option.values[:1]):
            is_count = self._value(name) == flat(option.values[0])
            self._fix({name}, str(count) if is_count else None)

    def _option(self, option: Option) -> None:
        names = self._behind(option.values)
        if not any(option is each for each in self.carried):
            self.found |= {name: Guard(FIXED, name, "") for name in self._further_flags(option)}
        if any(option is each for each in self.carried):
            kept = (each for field in option.values for each in all_expansions(field))
            self._fix(names - self._reach(self._names([e.part for e in kept if self.carrying.top.keeps(e)])))
        elif self.environment.config_writers and option.name.endswith(CONFIGS):
            return
        elif self._bears_on_training(option):
            self._fix(names)
        else:
            self._note(names, option.flag)

    def _further_flags(self, option: Option) -> list[str]:
        """Unset variables, such as $EXTRA_ARGS, that stand after the option's own value."""
        setting = self.settings.get(option.name)
        takes_value = bool(option.flag) and not (setting and isinstance(setting.value, bool))
        holes = (field[0].hole for field in option.values[takes_value:] if len(field) == 1)
        names = (hole.name for hole in holes if isinstance(hole, Hole) and hole.unset)
        inputs = self.carrying.output.inputs
        return [
            name
            for name in names
            if name.isidentifier() and _is_the_users(name) and name not in inputs and name not in self.written
        ]

    def _bears_on_training(self, option: Option) -> bool:
        setting = self.settings.get(option.name)
        if setting is not None and setting.keys:
            return setting.starts_from or any(weight(key) != "reporting" for key in setting.keys)
        if setting is not None and setting.role in ("outside", "data", "inert"):
            return setting.starts_from
        return not _REPORTS.search(option.flag)

    def _fix(self, names: set[str], value: str | None = None) -> None:
        parsed = self.carrying.top.parsed_options
        for name in sorted(names):
            was_assumed = name in self.source.tracer.defaulted or name in self.source.job.given
            is_fixed = name in self.found and self.found[name].function == FIXED
            is_chosen = _is_the_users(name) or name in ARRAY_TASKS
            if (was_assumed or name in parsed) and is_chosen and not is_fixed:
                self.found[name] = Guard(FIXED, name, value or self._value(name))

    def _note(self, names: set[str], flag: str) -> None:
        for name in sorted(names):
            top = self.carrying.top
            is_chosen = name in self.source.tracer.defaulted or name in top.parsed_options or name.isdecimal()
            # One that launch.sh still reads for another purpose, such as a site's $SCRATCH, is no surprise.
            if (is_chosen or (name not in top.definitions and name not in top.needed)) and _is_the_users(
                name
            ):
                self.found.setdefault(name, Guard(UNUSED, name, flag))

    def _value(self, name: str) -> str:
        """The value of a variable with which the job would be the same."""
        if name in self.carrying.top.parsed_options:
            value = self.source.variables.get(name, ())
            text = "" if isinstance(value, Array) else known(value)
            return "" if isinstance(text, Unknown) else text
        return self.source.job.given.get(name) or self.source.tracer.defaults.get(name, "")

    def _behind(self, fields: list[Text]) -> set[str]:
        return self._reach(self._names([each.part for field in fields for each in all_expansions(field)]))

    def _names(self, tree: object) -> set[str]:
        numbers = self.source.tracer.numbers
        items = walk(tree) if numbers else ()
        return names_read(tree) | {numbers[id(item)] for item in items if id(item) in numbers}

    def _reach(self, names: set[str], skipped: Collection[str] = ()) -> set[str]:
        """`names`, and all that their values depend on."""
        found = names.difference(skipped)
        pending = list(found)
        while pending:
            for step in self.carrying.top.definitions.get(pending.pop(), ()):
                inputs = {
                    name for each in (step, *step.guards) for name in each.reads | self._names(each.node)
                }
                flags = _FLAG.findall(literal_text(step.node))
                if flags and all(map(_REPORTS.search, flags)):
                    self._note(inputs.difference(skipped, step.defines), flags[0])
                    continue
                new = inputs.difference(found, skipped)
                found |= new
                pending += new
        return found


def _content(frames: tuple[Frame, ...]) -> list[object]:
    """What a file's text is made from: the command that writes it, and any that feeds this one."""
    nodes = [frame.node for frame in frames]
    pipes = [node for node in nodes[-2:] if isinstance(node, CommandList) and node.kind == "|"]
    commands = [item for item in walk(pipes or nodes[-1]) if isinstance(item, Simple)]
    documents = [each for command in commands for each in command.redirects if each.operator.startswith("<")]
    return [*(command.words for command in commands), *documents]


def _is_the_users(name: str) -> bool:
    return (
        name.isascii()
        and (name.isidentifier() or name.isdecimal())
        and name not in _NEVER
        and not is_ambient(name)
    )
