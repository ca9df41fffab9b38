"""The other form: `initialize` comes from the support module, and the loop stays as it is."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.deepspeed_to_colossalai.configs import release_options
from cfgx.codemods.deepspeed_to_colossalai.engines import SUPPORT, EngineCall
from cfgx.codemods.engine.branches import off_by_default
from cfgx.codemods.engine.changes import code
from cfgx.codemods.engine.nodes import constant, exclusive, is_statement, module_of, scope_of
from cfgx.codemods.engine.project import Project
from cfgx.frameworks.deepspeed import FOLLOWS_PLAIN_BACKWARD

_ALSO_WRITTEN = (b"model_states", b"zero_to_fp32.py")
_NOT_WRITTEN = re.compile(r"zero_pp_rank|optim_states\.pt")


def rewrite(engines: list[EngineCall], paths: list[str]) -> None:
    change = engines[0].change
    saves = bool(change.project.mentioning("save_checkpoint", among=paths))
    for engine in engines:
        options = {name: str(value) for name, value in release_options(engine.release).items()}
        if saves and _looks_for_deepspeed_files(change.project):
            options["deepspeed_files"] = "True"
        if engine.gemini_is_asked and engine.trains:
            options["engine_class"] = change.support(engine.call, SUPPORT, "GeminiEngine")
        if options:
            change.edit_call(engine.call, put=options)
        _refuse_split_model(engine)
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


def _looks_for_deepspeed_files(project: Project) -> bool:
    if _looks_for_deepspeed_files not in project.memo:
        texts = (
            project.data(path) for path in project.paths if path.endswith((".py", ".sh", ".md", ".yaml"))
        )
        project.memo[_looks_for_deepspeed_files] = any(
            name in text for text in texts for name in _ALSO_WRITTEN
        )
    return bool(project.memo[_looks_for_deepspeed_files])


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
