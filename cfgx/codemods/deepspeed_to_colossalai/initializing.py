"""The other form: `initialize` comes from the support module, and the loop stays as it is."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.deepspeed_to_colossalai.configs import is_handed_on, release_options
from cfgx.codemods.deepspeed_to_colossalai.engines import SUPPORT, EngineCall
from cfgx.codemods.deepspeed_to_colossalai.settings import SCHEDULES
from cfgx.codemods.engine.branches import off_by_default
from cfgx.codemods.engine.changes import SUPPORT_MARK, Supplied, code
from cfgx.codemods.engine.nodes import constant, exclusive, is_statement, last_name, module_of, scope_of
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.trimming import goes_to_a_library
from cfgx.codemods.shared.deepspeed_configs import Open
from cfgx.frameworks.deepspeed import FOLLOWS_PLAIN_BACKWARD

_ALSO_WRITTEN = (b"model_states", b"zero_to_fp32.py")
_TEXT_FILES = (".py", ".sh", ".md", ".yaml", ".yml")
_NOT_WRITTEN = re.compile(r"zero_pp_rank|optim_states\.pt")


def rewrite(engines: list[EngineCall], paths: list[str]) -> None:
    change = engines[0].change
    saves = bool(change.project.mentioning("save_checkpoint", among=paths))
    given = (use for engine in engines for use in (*engine.uses, *engine.optimizer_uses))
    change.trims_support = not goes_to_a_library(change.project.flow, given)
    for engine in engines:
        change.supplied += (Supplied(engine.call, SUPPORT, name, "") for name in _schedules(engine))
        options = {name: str(value) for name, value in release_options(engine.release).items()}
        if saves and _is_mentioned(change.project, *_ALSO_WRITTEN):
            options["deepspeed_files"] = "True"
        if engine.gemini_is_asked and engine.trains:
            options["engine_class"] = change.support(engine.call, SUPPORT, "GeminiEngine")
        if options:
            change.edit_call(engine.call, put=options)
        _refuse_split_model(engine)
        _refuse_own_scaling(engine, paths)
        _route_plain_backward(engine)
        for call in engine.calls("load_checkpoint")[:1]:
            change.old_checkpoints(call, "deepspeed", "colossalai")
    for module in (
        change.project.mentioning(["zero_pp_rank", "optim_states.pt"], among=paths) if saves else ()
    ):
        for node in module.nodes:
            if (
                isinstance(node, ast.Constant)
                and not is_statement(node)
                and _NOT_WRITTEN.search(str(node.value))
            ):
                message = "the script looks for ZeRO's own optimizer files, and Booster writes optimizer.pt"
                if not off_by_default(change.project, node, engines[0].call):
                    change.block(node, "checkpoint", message, "Look for that file, and run again.")


def _schedules(engine: EngineCall) -> list[str]:
    """Those that `initialize` may build. A config that comes from outside the repository may name any."""
    given, project = engine.given.get("config"), engine.change.project
    own = [each for each in engine.configs if not each.start and each.file not in project.configs]
    kinds = [each.get("scheduler.type") for each in own]
    is_fixed = all(isinstance(kind, str | None) for kind in kinds)
    is_fixed = is_fixed and not any(Open in each.table or is_handed_on(engine, each) for each in own)
    if not given or len(own) < len(engine.flow.origins(given)) or not is_fixed:
        return list(SCHEDULES.values())
    return [SCHEDULES[kind] for kind in kinds if kind in SCHEDULES]


def _is_mentioned(project: Project, *words: bytes) -> bool:
    if (_is_mentioned, words) not in project.memo:
        texts = (project.data(path) for path in project.paths if path.endswith(_TEXT_FILES))
        found = (text for text in texts if any(word in text for word in words))
        project.memo[_is_mentioned, words] = any(SUPPORT_MARK.encode() not in text for text in found)
    return bool(project.memo[_is_mentioned, words])


def _refuse_split_model(engine: EngineCall) -> None:
    project = engine.change.project
    for name in ("mpu", "mesh_param"):
        origins = engine.flow.origins(engine.given[name]) if name in engine.given else ()
        given = [node for node, _ in origins if constant(node) is not None]
        message = f"the model is split among ranks by `{name}`, and Booster would have to do that itself"
        hint = "Migrate this job by hand; `cfgx convert` writes its set-up."
        if not all(off_by_default(project, node, engine.call) for node in given):
            engine.change.block(engine.call, "initialize", message, hint)
        elif given:
            engine.change.note(
                engine.call, "initialize", f"{message}; such a run stops here", hint, "warning"
            )


def _refuse_own_scaling(engine: EngineCall, paths: list[str]) -> None:
    """`scaler.scale(loss).backward()` as the only backward pass, where today's DeepSpeed refuses it."""
    if not (engine.trains or engine.optimizer_uses) or engine.calls("backward"):
        return
    project = engine.change.project
    calls = [
        call
        for each in project.mentioning(".backward(", among=paths)
        for call in each.calls.get("backward", ())
    ]
    scaled = [call for call in calls if _is_scaled(call) and not exclusive(call, engine.call)]
    if not scaled or any(call.args for call in calls) or not project.mentioning("GradScaler", among=paths):
        return
    is_followed = (
        FOLLOWS_PLAIN_BACKWARD.holds_in(engine.release) and engine.configs and not engine.may_be_at(0)
    )
    if not is_followed or any(each.may_be("fp16.enabled", True) for each in engine.configs):
        message = (
            "a GradScaler scales this loss past the engine, which then does not train the same on Booster"
        )
        hint = "Write engine.backward(loss) and engine.step() without the scaler, and run again."
        engine.change.block(scaled[0], "backward", message, hint)


def _is_scaled(backward: ast.Call) -> bool:
    loss = getattr(backward.func, "value", None)
    return isinstance(loss, ast.Call) and last_name(loss.func) == "scale"


def _route_plain_backward(engine: EngineCall) -> None:
    """A lone `loss.backward()` beside `engine.step()` goes through the engine, which does the same."""
    steps = engine.calls("step")
    if engine.calls("backward") or len({scope_of(step) for step in steps}) != 1:
        return
    near = module_of(steps[0]).calls.get("backward", ())
    found = [
        call
        for call in near
        if scope_of(call) is scope_of(steps[0]) and not any(exclusive(call, step) for step in steps)
    ]
    match found, steps[0]:
        case [ast.Call(ast.Attribute(loss), [], []) as call], ast.Call(ast.Attribute(owner)):
            if not FOLLOWS_PLAIN_BACKWARD.holds_in(engine.release):
                message = (
                    "this DeepSpeed does not average the gradients of a plain backward(), and Booster would"
                )
                engine.change.block(call, "backward", message, "Write engine.backward(loss), and run again.")
            elif all(node is engine.call for node, _ in engine.flow.origins(owner)):
                engine.change.replace(call, f"{ast.unparse(owner)}.backward({code(loss)})")
