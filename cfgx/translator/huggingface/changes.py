"""What a train script changes once it has its arguments: the arguments, the Trainer, or where it resumes."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Unknown
from cfgx.syntax.python.attributes import literal
from cfgx.syntax.python.tracing import is_under, leaves
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Attribute,
    Call,
    Choice,
    Class,
    Guard,
    Item,
    Operation,
    Symbol,
    Symbolic,
    in_words,
    render,
    same,
    settle,
    walk,
)
from cfgx.syntax.shell.results import Word
from cfgx.translator.huggingface import CONSTRUCTORS
from cfgx.translator.huggingface.arguments import key_of, truth
from cfgx.translator.huggingface.program import (
    RESUME,
    SETTERS,
    TRAINER_PARTS,
    TrainerProgram,
    decides_training,
)
from cfgx.translator.huggingface.stated import StatedArgument, from_flags

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.python import PythonRun

# The Trainer reads these when training starts. It has used the others by then, so a new value may half apply.
_READ_LATE = re.compile(
    r"learning_rate|weight_decay|adam_\w+|optim(?:_args)?|lr_scheduler_type|warmup_steps|max_steps"
    r"|num_train_epochs|dataloader_drop_last|ignore_data_skip"
)
# What code that is not followed is taken to be able to change, beside the arguments that the job states.
_RECIPE = (
    *("learning_rate", "weight_decay", "optim", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "max_steps", "num_train_epochs"),
    *("lr_scheduler_type", "warmup_steps", "gradient_checkpointing"),
)
_COPIES = ("dataclasses.replace", "copy.copy", "copy.deepcopy", "copy.replace")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "is": operator.is_,
    "is not": operator.is_not,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class _Change(NamedTuple):
    time: float
    """Its place among the script's calls."""
    name: str
    value: Any
    position: Position
    guards: tuple[Guard, ...]
    repeats: bool


def read_changes(
    job: Job,
    launch: Launch | None,
    program: TrainerProgram,
    stated: list[StatedArgument],
    run: PythonRun | None,
    *,
    is_partial: bool,
) -> None:
    """Fill `program.changed`, `replaced` and `unread`.

    `run` is the script's, if it has been read. With `is_partial`, the job has more arguments than `stated`.
    """
    is_from_constructor = run is not None
    run = run or _evaluated(job, launch, program)
    script = _ScriptChanges(run, program, {each.name: each for each in stated}, is_partial) if run else None
    is_followed = script is not None and bool(script.holders)
    if script is not None:
        script.read_command_line(launch)
        if not is_from_constructor:
            script.read_constructor()
        script.read()
    for name, position in _not_followed(program, in_methods_only=is_followed):
        unknown = Unknown(f"the train script assigns {name} itself", position)
        program.changed[name] = StatedArgument(name, unknown, position)


def _evaluated(job: Job, launch: Launch | None, program: TrainerProgram) -> PythonRun | None:
    assert program.source is not None
    try:
        run = job.python_aside(program.source, launch, ("main", "train"))
        if not any(map(_is_trainer, run.calls)):
            run.reach("train")
    except CfgxError:
        return None
    return run


def _not_followed(program: TrainerProgram, *, in_methods_only: bool) -> Iterator[tuple[str, Position]]:
    """Assignments in the methods that the library calls, and anywhere in a script that was not followed."""
    for node in () if in_methods_only else program.code.nodes:
        match node:
            case ast.Attribute(ctx=ast.Store(), attr=name) if decides_training(name):
                if re.fullmatch(r"t(?:rain\w*)?args|trainer\.args", ast.unparse(node.value)):
                    yield name, program.code.position(node)
    yield from program.assigned_in_methods()


def _is_kind(callee: Any, pattern: str) -> bool:
    if isinstance(callee, Class) and any(_is_kind(base, pattern) for base in callee.bases):
        return True
    return isinstance(callee, Symbol) and bool(re.search(pattern, callee.name))


def _is_trainer(value: Any) -> bool:
    return isinstance(value, Call) and _is_kind(value.callee, r"Trainer\w*$")


def _is_arguments_class(value: Any) -> bool:
    return _is_kind(value, rf"(?:{'|'.join(CONSTRUCTORS)})$")


def _parsed_class(value: Any) -> Any:
    """The dataclass of one of the objects that an HfArgumentParser returns."""
    match value:
        case Item(owner=Call(owner=Call() as parser) as call, key=int(at)) if call.method.startswith(
            "parse_"
        ):
            classes = parser.argument(0, "dataclass_types")
            classes = classes if isinstance(classes, list | tuple) else [classes]
            return classes[at] if -len(classes) <= at < len(classes) else None
    return None


def _makes_arguments(value: Any) -> bool:
    return _is_arguments_class(value.callee if isinstance(value, Call) else _parsed_class(value))


class _ScriptChanges:
    """Follows the object that the Trainer is given back to the parser or the constructor that made it."""

    def __init__(
        self, run: PythonRun, program: TrainerProgram, stated: Mapping[str, StatedArgument], is_partial: bool
    ) -> None:
        self.run, self.program, self.stated, self.is_partial = run, program, stated, is_partial
        self.times = {id(call): time for time, call in enumerate(run.calls)}
        self.trains = [c for c in run.calls if c.method == "train" and any(map(_is_trainer, leaves(c.owner)))]
        trained = [leaf for call in self.trains for leaf in leaves(call.owner) if _is_trainer(leaf)]
        self.trainers: list[Call] = trained or list(filter(_is_trainer, run.calls))
        self.end = self.times[id(self.trains[-1])] if self.trains else len(run.calls)

    def read_command_line(self, launch: Launch | None) -> None:
        """What the script does before its parser runs: other defaults, or other words than the launch's."""
        for call in self.run.find("parse_args_into_dataclasses")[:1]:
            defaults = self.run.parser_defaults(call.owner)
            for name, value in defaults.items():
                if name is SPREAD:
                    names = [each for each in _RECIPE if each not in self.stated]
                    self._forget(names, "the train script may set another default for {}", call.position)
                elif name not in self.stated and key_of(name) is not None:
                    self.program.changed[name] = StatedArgument(name, settle(value), defaults.where(name))
            if launch is not None:
                self._read_words(self.run.command_line(call.argument(0, "args")), launch, call.position)

    def _read_words(self, words: list[str | Unknown] | None, launch: Launch, position: Position) -> None:
        reason = "the train script changes its command line, which may change {}"
        if words is None:
            self._forget(self._deciding(), reason, position)
            return
        given = [word.value if word.condition is None else word.condition for word in launch.arguments]
        before, after = (
            {each.name: each for each in from_flags([Word((word,), position) for word in line])}
            for line in (given, words)
        )
        self._forget(filter(decides_training, before.keys() - after.keys()), reason, position)
        for name, each in after.items():
            if key_of(name) is not None and (name not in before or before[name].value != each.value):
                self.program.changed[name] = each._replace(spelling=name)

    def read_constructor(self) -> None:
        """The script parses its flags, but gives the Trainer arguments that it constructs itself."""
        built = [each for each, _ in self.holders if isinstance(each, Call) and _makes_arguments(each)]
        if not built or not self.trainers:
            return
        call = built[0]
        is_sure = not call.spread and sum(_makes_arguments(each) for each, _ in self.holders) == 1
        values = {name: self._value(value) for name, value in call.kwargs.items()} if is_sure else {}
        unread = [name for name in self.stated if name not in values]
        if not is_sure:
            unread += [*_RECIPE, *(name for each in built for name in each.kwargs)]
        reason = "the train script constructs the Trainer's arguments itself, and may leave out or change {}"
        self._forget(filter(decides_training, unread), reason, call.position)
        for name, value in values.items():
            if decides_training(name) and not same(value, self._argument(name)):
                self.program.changed[name] = StatedArgument(name, value, call.kwargs.where(name))

    def _deciding(self) -> list[str]:
        return [*_RECIPE, *(name for name in self.stated if name in ("bf16", "fp16", "warmup_ratio"))]

    def _forget(self, names: Iterable[str], reason: str, position: Position) -> None:
        for name in names:
            self.program.changed[name] = StatedArgument(
                name, Unknown(reason.format(name), position), position
            )

    def read(self) -> None:
        config = self.stated.get("deepspeed")
        path = config.value if config and self.trainers else None
        if isinstance(path, str) and (changed := self.run.rewriting(path, self.trainers[0])) is not None:
            self.program.changed["deepspeed"] = StatedArgument("deepspeed", changed, changed.position)
        for change in sorted(self._changes(), key=lambda each: each.time):
            self._apply(change)
        self._read_trainer()
        for call in self.trains[:1]:
            self._read_resume(call)

    @cached_property
    def holders(self) -> list[tuple[Any, int]]:
        """The arguments and what they were copied from, each with the time up to which a change counts."""
        given = [trainer.argument(1, "args") for trainer in self.trainers]
        given += [store.value for name, store in self._trainer_stores() if name == "args"]
        if not any(each is not None and not isinstance(each, Unknown) for each in given):
            used = [*(store.target for store in self.run.stores), *self.run.calls]
            given = list(filter(_makes_arguments, walk(used)))
        found = []
        pending = [(each, self.end) for each in given]
        while pending:
            value, until = pending.pop()
            for each in self._objects(value):
                found.append((each, until))
                if isinstance(each, Call) and each.name in _COPIES and each.args:
                    pending.append((each.args[0], self.times.get(id(each), until)))
        return found

    def _objects(self, value: Any) -> Iterator[Any]:
        for leaf in leaves(value):
            if isinstance(leaf, Call) and leaf.method.startswith("set_"):  # each returns its object
                yield from self._objects(leaf.owner)
            elif isinstance(leaf, Attribute) and leaf.name == "args" and self._is_trained(leaf.owner):
                for trainer in filter(_is_trainer, leaves(leaf.owner)):
                    yield from self._objects(trainer.argument(1, "args"))
            elif leaf is not None:
                yield leaf

    def _is_trained(self, value: Any) -> bool:
        return any(leaf is trainer for leaf in leaves(value) for trainer in self.trainers)

    def _holds(self, value: Any, time: float) -> bool:
        objects = list(self._objects(value))
        return any(time < until and same(each, held) for each in objects for held, until in self.holders)

    def _trainer_stores(self) -> Iterator[tuple[str, Any]]:
        for store in self.run.stores:
            target = store.target
            if (
                isinstance(target, Attribute)
                and store.calls_before <= self.end
                and self._is_trained(target.owner)
            ):
                yield target.name, store

    def _changes(self) -> Iterator[_Change]:
        for store in self.run.stores:
            target, time = store.target, store.calls_before - 0.5
            if isinstance(target, Attribute) and self._holds(target.owner, time):
                yield _Change(time, target.name, store.value, store.position, store.guards, bool(store.loops))
            elif isinstance(target.owner, Attribute) and self._holds(target.owner.owner, time):
                name = target.key if isinstance(target, Item) and target.owner.name == "__dict__" else None
                name = name if isinstance(name, str) else target.owner.name
                for each in self._deciding() if name == "__dict__" else [name]:
                    yield _Change(time, each, target, store.position, store.guards, True)
            elif isinstance(target, Item) and self._is_vars(target.owner, time):
                for each in [target.key] if isinstance(target.key, str) else self._deciding():
                    yield _Change(time, each, target, store.position, store.guards, True)
        for time, call in enumerate(self.run.calls[: self.end]):
            for name, value in self._set_by(call, time).items():
                yield _Change(time, name, value, call.position, call.guards, bool(call.loops))

    def _is_vars(self, view: Any, time: float) -> bool:
        return isinstance(view, Call) and view.name == "vars" and any(self._holds(a, time) for a in view.args)

    def _set_by(self, call: Call, time: int) -> dict[str, Any]:
        if call.method in SETTERS and self._holds(call.owner, time):
            return {
                name: call.argument(at, keyword, default)
                for at, (keyword, name, default) in enumerate(SETTERS[call.method])
            }
        is_copy = call.name in _COPIES and any(call is held for held, _ in self.holders)
        is_by_name = call.name == "setattr" and bool(call.args) and self._holds(call.args[0], time)
        match call.owner:
            case Attribute(name="__dict__", owner=owner) | Call(name="vars", args=(owner,)):
                is_by_name = call.method == "update" and self._holds(owner, time)
            case Symbol(name="object") if call.method == "__setattr__" and len(call.args) == 3:
                is_by_name = self._holds(call.args[0], time)
                if is_by_name and isinstance(call.args[1], str):
                    return {call.args[1]: call.args[2]}
        is_open = is_by_name or (is_copy and call.spread) or (not is_copy and self._may_change(call, time))
        if is_open and self._runs(call.guards) is not False:
            self.program.unread[call.method] = (ast.unparse(call.node) if call.node else "", call.position)
            return dict.fromkeys(self._deciding(), call)
        return dict(call.kwargs) if is_copy else {}

    def _may_change(self, call: Call, time: int) -> bool:
        """Whether the arguments are handed to a function that was not followed."""
        if _is_trainer(call) or isinstance(call.callee, Class) or self.run.only_reads(call):
            return False
        is_result = any(call is held for held, _ in self.holders)
        return any(
            self._holds(each, time) or (is_result and _makes_arguments(each))
            for each in (*call.args, *call.kwargs.values())
            if isinstance(each, Symbolic)
        )

    def _apply(self, change: _Change) -> None:
        name, position, runs = change.name, change.position, self._runs(change.guards)
        if not decides_training(name) or runs is False:
            return
        value = self._value(change.value)
        if same(value, self._argument(name)) or (
            name not in self.program.changed and self._is_itself(change.value, name)
        ):
            return
        is_between = bool(self.trains) and change.time > self.times[id(self.trains[0])]
        if runs is None or change.repeats or is_between:
            value = Unknown(f"the train script may change {name} after the arguments are built", position)
        elif isinstance(change.value, Call) and change.value.method in self.program.unread:
            what = f"`{change.value.method}`" if change.value.method else "a call"
            reason = f"{what} may change {name}, and cfgx does not follow that code"
            value = Unknown(reason, position)
        elif isinstance(value, Unknown):
            what = in_words(change.value, "a value that it computes")
            value = Unknown(f"the train script sets {name} to {what}", position)
        elif not _READ_LATE.fullmatch(name):
            value = Unknown(f"the train script sets {name} after the arguments are built", position)
        self.program.changed[name] = StatedArgument(name, value, position)

    def _is_itself(self, value: Any, name: str) -> bool:
        return isinstance(value, Attribute) and value.name == name and self._holds(value.owner, -1)

    def _runs(self, guards: tuple[Guard, ...]) -> bool | None:
        """Whether code under these tests runs in a job that trains. None where only a run tells."""
        verdict: bool | None = True
        for guard in guards:
            if not (self.trains and all(is_under(call, guard) for call in self.trains)):
                test = self._value(guard.test)
                if isinstance(test, Unknown):
                    verdict = None
                elif bool(test) != guard.taken:
                    return False
        return verdict

    def _argument(self, name: str) -> Any:
        """The value that the job gives an argument, with the changes so far."""
        each = self.program.changed.get(name) or self.stated.get(name)
        if each is None:
            return Unknown(f"{name} is not stated")
        if (
            isinstance(each.value, str)
            and truth(each.value) is False
            and each.value.lower() not in ("false", "0")
        ):
            return Unknown(f"cannot determine whether {name} is a boolean or a string")
        return literal(each.value) if isinstance(each.value, str) else each.value

    def _value(self, value: Any) -> Any:
        """With the job's flags filled in. Arithmetic is left open: a converted job would repeat it."""
        match value:
            case Attribute(owner=owner, name=name) if (cls := _parsed_class(owner)) is not None:
                if name in self.program.changed:  # it may have been read before the change, or after
                    return settle(value)
                return self._argument(name) if name in self.stated else self._default(cls, name)
            case Choice(condition=condition, alternatives=sides):
                test = self._value(condition)
                return test if isinstance(test, Unknown) else self._value(sides[not test])
            case Operation(op="not" | "and" | "or" as op, operands=operands):
                for operand in operands:
                    last = self._value(operand)
                    if isinstance(last, Unknown):
                        return last
                    if bool(last) == (op == "or"):
                        break
                return not last if op == "not" else last
            case Operation(op=op, operands=(left, right)) if op in _COMPARISONS:
                pair = self._value(left), self._value(right)
                are_numbers = all(isinstance(each, int | float) for each in pair)
                if are_numbers or (op[0] not in "<>" and not any(isinstance(e, Unknown) for e in pair)):
                    return _COMPARISONS[op](*pair)
        return settle(value)

    def _default(self, cls: Any, name: str) -> Any:
        """That of a field of the script's own dataclass, where the command line is all that sets it."""
        default = cls.attributes.get(name, MISSING) if isinstance(cls, Class) else MISSING
        if isinstance(default, Call) and default.name == "dataclasses.field":
            default = default.kwargs.get("default", MISSING)
        is_open = self.is_partial or any(
            name.startswith(each) or each == f"no_{name}" for each in self.stated
        )
        is_computed = any(
            isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store) and n.attr == name
            for n in self.program.code.nodes
        )
        return settle(MISSING if is_open or is_computed else default)

    def _read_trainer(self) -> None:
        for name, store in self._trainer_stores():
            if name not in TRAINER_PARTS or store.value is None or self._runs(store.guards) is False:
                continue
            if not TRAINER_PARTS[name] and name != "args":
                self.program.unread[f"trainer.{name}"] = (
                    render(store.value),
                    store.position,
                )
            for part in TRAINER_PARTS[name]:
                self.program.replaced[part] = store.position
            if "optimizer" in TRAINER_PARTS[name]:
                self._read_optimizer(store.value, store.position)

    def _read_optimizer(self, built: Any, position: Position) -> None:
        keywords = built.kwargs if isinstance(built, Call) else {}
        for keyword, name in (("lr", "learning_rate"), ("weight_decay", "weight_decay")):
            if not self._is_itself(keywords.get(keyword), name):
                unknown = Unknown("the train script builds its own optimizer", position)
                self.program.changed[name] = StatedArgument(name, unknown, position)

    def _read_resume(self, call: Call) -> None:
        given = call.argument(0, RESUME)
        value = self._value(given)
        folder = self._argument("output_dir")
        others = [
            leaf
            for leaf in (leaves(given) if isinstance(value, Unknown) else [value])
            if leaf is not None
            and not isinstance(leaf, bool)
            and not same(leaf, self._argument(RESUME))
            and not any(
                same(part, folder) or (isinstance(part, Attribute) and part.name in (RESUME, "output_dir"))
                for part in walk(leaf)
            )
        ]
        if others and isinstance(value, str) and len(self.trains) == 1:
            self.program.changed[RESUME] = StatedArgument(RESUME, value, call.position)
        elif others:
            self.program.unread[RESUME] = (render(others[0]), call.position)
