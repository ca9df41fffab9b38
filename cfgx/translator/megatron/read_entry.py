"""A generated entry.py, recognised by its syntax tree. Once it is edited, what it may patch is unknown."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Position, Unknown
from cfgx.codegen.matching import is_docstring, matches
from cfgx.codegen.template import MAIN
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.python.values import Function, settle
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron import entry_code
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.read_model import OUTPUT_INIT
from cfgx.translator.pytorch import curve_code
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_SCHEDULE_KEYS: tuple[PlanKey, ...] = ("schedule.warmup", "schedule.decay")
_PATCHABLE_KEYS: tuple[PlanKey, ...] = (*_SCHEDULE_KEYS, "optimizer.no_decay", "optimizer.decay_mode")
_IMPORTS = (ast.Import, ast.ImportFrom)


def read_entry(job: Job, args: MegatronArguments, launch: Launch) -> str | None:
    """Call it once the optimizer is read. Returns the file's path if a smoke run can call its patch()."""
    draft, source = args.draft, job.script(launch)
    run = job.python(source, launch._replace(arguments=[])) if source else None
    patches = _recognise(run.tree) if run else None
    if source is None or run is None or patches is None:
        why = "is not found" if source is None else "is not as cfgx wrote it"
        unknown = Unknown(
            f"entry.py may patch Megatron, and {why}", Position(source.path) if source else launch.position
        )
        _replace_schedule_flags(args)
        for key in _PATCHABLE_KEYS:
            draft.put(key, unknown)
        return source.path if source and run and isinstance(run.names.get("patch"), Function) else None

    def constant(name: str) -> Setting:
        missing = Unknown(f"entry.py does not define {name}", Position(source.path))
        return draft.state(name, settle(run.names.get(name, missing)), run.names.where(name))

    if entry_code.DECAY_ALL in patches:
        draft.put("optimizer.no_decay", "none", draft.state("patch()", "decays all", Position(source.path)))
    if entry_code.DECAY_BY_NAME in patches:
        names = constant("NO_DECAY")
        draft.put("optimizer.no_decay", compute(lambda _: "names", names.value), names)
        if not isinstance(names.value, Unknown):
            draft.put("optimizer.no_decay_names", compute(tuple, names.value), names)
    if entry_code.DECAY_MODE in patches:
        mode = constant("DECOUPLED_DECAY")
        draft.put(
            "optimizer.decay_mode", compute(lambda on: "decoupled" if on else "coupled", mode.value), mode
        )
    if entry_code.PLAIN_INIT in patches:
        draft.settings.pop(OUTPUT_INIT, None)
        draft.put("model.output_init", "plain", draft.state(OUTPUT_INIT, "plain", Position(source.path)))
    _forget_patched_defaults(args, patches)
    if entry_code.CURVE in patches or entry_code.RAMP_CURVE in patches:
        final = constant("FINAL_BATCH") if entry_code.RAMP_CURVE in patches else None
        _read_curve(args, run.names, final, Position(source.path))
    return source.path


def _read_curve(args: MegatronArguments, names: Any, final: Setting | None, position: Position) -> None:
    draft, function = args.draft, names.get(curve_code.FUNCTION)
    _replace_schedule_flags(args)
    # Under a batch schedule, Megatron's own global batch is not the final size.
    fits = final.value == draft.get("batch.global") if final else not args.flag("--step-batch-size-schedule")
    draft.link("batch.global", *([final] if final else []))
    if fits and isinstance(function, Function) and curve_code.read_curve(draft, function, names):
        return
    reason = "learning_rate() is not as cfgx wrote it" if fits else "entry.py counts another global batch"
    for key in _SCHEDULE_KEYS:
        draft.put(key, Unknown(reason, position))


def _replace_schedule_flags(args: MegatronArguments) -> None:
    names = [flag.spelling for flag in args.flags if flag.spelling.startswith(("--lr-", "--min-lr"))]
    args.mark("inert", "entry.py decides the learning rate", *names)


def _forget_patched_defaults(args: MegatronArguments, patches: list[str]) -> None:
    if entry_code.DECAY_ALL in patches or entry_code.DECAY_BY_NAME in patches:
        args.draft.settings.pop("spared from decay", None)
    if entry_code.DECAY_MODE in patches:
        args.draft.settings.pop("decay mode", None)


def _recognise(tree: ast.Module) -> list[str] | None:
    """The patches that the file applies; None if it may do more, or do them in another way."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    others = [node for node in tree.body if not isinstance(node, ast.FunctionDef) and not _is_plain(node)]
    if "patch" not in functions or len(others) != 1 or matches(entry_code.TEMPLATE, MAIN, others[0]) is None:
        return None
    options = matches(entry_code.TEMPLATE, "patch", functions["patch"], ignoring=_IMPORTS)
    if options is None:
        return None
    guard = functions.get("check_release")
    if guard is not None and matches(entry_code.TEMPLATE, "check_release", guard) is None:
        return None
    patches = [patch for patch in entry_code.PATCHES if options.get(patch)]
    helper = functions.get("is_spared")
    has_helper = helper is not None and matches(entry_code.TEMPLATE, "is_spared", helper) is not None
    return patches if has_helper or entry_code.DECAY_BY_NAME not in patches else None


def _is_plain(node: ast.stmt) -> bool:
    named = isinstance(node, ast.Assign) and all(isinstance(target, ast.Name) for target in node.targets)
    return named or is_docstring(node) or isinstance(node, _IMPORTS)
