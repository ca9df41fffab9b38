"""Loops that would run under the engine, and train differently."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.colossalai_to_deepspeed.job import method_calls, receiver
from cfgx.codemods.colossalai_to_deepspeed.training import Training
from cfgx.codemods.engine.nodes import (
    ancestors,
    arguments,
    call_of,
    constant,
    dotted,
    guards,
    is_inside,
    is_statement,
    last_name,
    loops_around,
    module_of,
    parent,
    scope_of,
)

_GRAD = re.compile(r"\bgrad\b")


def check_hazards(training: Training) -> bool:
    """Blocks the job for each. False if there is no loop to rewrite."""
    job, boost = training.job, training.boost
    if not training.steps or not training.backwards:
        if method_calls(job.boosters, "execute_pipeline"):
            message = (
                "only execute_pipeline trains the model, and DeepSpeed's pipeline needs a list of layers"
            )
            job.change.block(
                boost.call, "pipeline", message, "Rebuild the model as a PipelineModule by hand."
            )
        else:
            message = "the backward call or the step of this optimizer was not found"
            hint = "Pass the optimizer to the loop as a plain argument, or migrate the job by hand."
            job.change.block(boost.call, "loop-not-found", message, hint)
        return False
    for check in (_odd_calls, _unboosted, _gradients, _outer_autocast, _other_models):
        check(training)
    return True


def _odd_calls(training: Training) -> None:
    block = training.job.change.block
    for call in (*training.steps, *training.zeroings, *training.backwards):
        has_extras = call in training.steps and (call.args or call.keywords)
        extras = {keyword.arg for keyword in call.keywords} - {
            "loss",
            "optimizer",
            "retain_graph",
            "set_to_none",
        }
        if has_extras or extras or not is_statement(call):
            message = "the engine's call takes other arguments, and returns something else"
            block(
                call, "loop-call", message, "Make it a plain statement with no extra argument, and run again."
            )
    if training.profiles != {"ddp"} or training.job.may_autocast(training.boost):
        for call in training.bare:
            message = "this backward call bypasses the plugin's loss scale and gradient reduction"
            block(call, "loop-call", message, "Use booster.backward, and run again.")
    for step in () if training.profiles <= {"zero", "gemini"} else training.steps:
        if not any(_goes_with(training, zeroing, step) for zeroing in training.zeroings):
            message = "the loop does not zero its gradients for every step, and the engine does"
            block(step, "zero-grad", message, "Add optimizer.zero_grad() if that is meant, and run again.")


def _goes_with(training: Training, zeroing: ast.Call, step: ast.Call) -> bool:
    """False if the call plainly runs less often than the step."""
    loops = loops_around(step)
    if scope_of(zeroing) is not scope_of(step) or not loops:
        return True
    if not is_inside(zeroing, loops[0]):
        return False
    own, steps = ({(ast.dump(test), taken) for test, taken in guards(each)} for each in (zeroing, step))
    # Where the step is gated, another test may open the same window.
    return own <= steps or not training.ways


def _unboosted(training: Training) -> None:
    """A step that also serves an optimizer which no Booster has wrapped."""
    flow, call = training.job.flow, training.boost.call
    backwards = (each for module in training.job.modules for each in module.calls.get("backward", ()))
    if all(each.args or "loss" in arguments(each) for each in backwards):
        return
    raw = {node for node, _ in flow.origins(training.boost.given["optimizer"])}
    for step in training.steps:
        for node, _ in flow.origins(receiver(step)):
            if isinstance(node, ast.Call) and last_name(node.func) != "boost":
                is_optional = not set(guards(call)) <= {*guards(node), *guards(step)}
                if node not in raw or is_optional:
                    message = "this loop also runs without a Booster"
                    hint = "Give the plain PyTorch path a loop of its own, and run again."
                    training.job.change.block(step, "shared-loop", message, hint)


def _gradients(training: Training) -> None:
    for scope in dict.fromkeys(map(scope_of, (*training.steps, *training.backwards))):
        for node in training.job.walk(scope) if _GRAD.search(module_of(scope).text) else ():
            if isinstance(node, ast.Attribute) and node.attr == "grad" and not training.job.flow.name(node):
                message = (
                    "the engine reduces, shards and clears gradients at other moments than the plugin did"
                )
                hint = (
                    "Take this use out, run again, and put it back with deepspeed.utils.safe_get_full_grad."
                )
                training.job.change.block(node, "gradient-access", message, hint)


def _outer_autocast(training: Training) -> None:
    for model in training.boost.models:
        contexts = (item for above in ancestors(model) if isinstance(above, ast.With) for item in above.items)
        for item in contexts if call_of(model) and training.job.is_live(model) else ():
            made = [node for node, _ in training.job.flow.origins(item.context_expr)]
            if any(isinstance(each, ast.Call) and last_name(each.func) == "autocast" for each in made):
                message = "DeepSpeed's engine turns off an autocast that is entered outside the model"
                hint = "Move it into the model's forward, and run again."
                training.job.change.block(item.context_expr, "autocast", message, hint)


def _other_models(training: Training) -> None:
    """A loss that flows through a second trained model, as in a GAN."""
    job = training.job
    others = {use for boost in job.boosts if boost.trains for use in boost.models} - set(
        training.boost.models
    )
    for call, loss in training.backwards.items() if others else ():
        pending: list[ast.AST] = [loss]
        for node in pending:
            if node in others and call_of(node):
                message = "this loss flows through another trained model, whose engine would count it too"
                job.change.block(call, "two-models", message, "Migrate this job by hand.")
            earlier = list(ast.iter_child_nodes(node))
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                earlier = [
                    _assigned(each) for each in job.flow.bindings(node) if not isinstance(each, ast.arg)
                ]
            if not _is_detached(node):
                pending += [each for each in earlier if each not in pending and hasattr(each, "lineno")]


def _assigned(binding: ast.AST) -> ast.AST:
    while isinstance(binding, ast.expr):
        binding = parent(binding)
    return binding.value if isinstance(binding, ast.Assign | ast.AugAssign) else ast.Load()


def _is_detached(node: ast.AST) -> bool:
    contexts = (
        item.context_expr for above in ancestors(node) if isinstance(above, ast.With) for item in above.items
    )
    without_gradient = any(isinstance(c, ast.Call) and dotted(c.func).endswith("no_grad") for c in contexts)
    return without_gradient or last_name(node) == "detach" or isinstance(constant(node), int | float)
