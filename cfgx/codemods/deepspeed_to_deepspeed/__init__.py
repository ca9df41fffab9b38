"""deepspeed->deepspeed: under optimizer offload, the script's own optimizer becomes DeepSpeed's CPU class.

DeepSpeed raises ZeRORuntimeException for any other.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared import optimizers
from cfgx.codemods.shared.deepspeed_configs import INITIALIZE, FoundConfig, Open, find_configs, given_to

_ON_HOST = {"adam": optimizers.DEEPSPEED_CPU_ADAM, "lion": optimizers.DEEPSPEED_CPU_LION}
_ALLOW = 'Or set "zero_force_ds_cpu_optimizer": false in the config, if the optimizer can step on the CPU.'


def migrate(project: Project) -> Iterator[CodeChange]:
    for module in project.mentioning("deepspeed", "initialize", "optim"):
        for call in project.flow.calls(module, INITIALIZE):
            configs = find_configs(project, call) if "optimizer" in given_to(call) else []
            if any(map(_demands_cpu_class, configs)):
                yield _fix(project, call, configs)


def _demands_cpu_class(config: FoundConfig) -> bool:
    section = "zero_optimization"
    stated = [config.get(f"{section}.offload_optimizer.device"), config.get(f"{section}.cpu_offload")]
    offloads = any(not isinstance(value, Open) and value in ("cpu", "nvme", True) for value in stated)
    return offloads and config.get("zero_force_ds_cpu_optimizer", True) is True


def _fix(project: Project, call: ast.Call, configs: list[FoundConfig]) -> CodeChange:
    change, flow = CodeChange(project, call), project.flow
    origins = [
        node for node, _ in flow.origins(given_to(call)["optimizer"]) if not isinstance(node, ast.Constant)
    ]
    built = {node: flow.names(node.func) if isinstance(node, ast.Call) else [""] for node in origins}
    if any(name.rpartition(".")[2].startswith("DeepSpeedCPU") for names in built.values() for name in names):
        return change  # the script already chooses the class by its own switch
    for node, names in built.items():
        if not isinstance(node, ast.Call) or not all(optimizers.family(name) in _ON_HOST for name in names):
            message = (
                "the config offloads the optimizer, and DeepSpeed has a CPU class only for Adam and Lion"
            )
            change.block(node, "offload-optimizer", message, f"Build DeepSpeedCPUAdam here. {_ALLOW}")
        elif not all(config.may_offload for config in configs):
            message = "only some configs offload the optimizer, and DeepSpeedCPUAdam cannot serve the others"
            change.block(node, "offload-optimizer", message, f"Choose the class by a flag. {_ALLOW}")
        elif optimizers.rewrite_optimizer(change, node, lambda name: _ON_HOST[optimizers.family(name)]):
            message = "the config offloads the optimizer, so it is now built from DeepSpeed's CPU class"
            change.note(node, "offload-optimizer", message)
    for config in configs:
        for section, argument in (("optimizer", "optimizer"), ("scheduler", "lr_scheduler")):
            if section in config.table and argument in given_to(call):
                unfilled = ', and nothing fills its "auto"' if "'auto'" in repr(config.table[section]) else ""
                message = f"the config's {section} block is dead, since the script passes its own{unfilled}"
                change.note(config.position, "dead-section", message, "Remove the block.", "warning")
    return change
