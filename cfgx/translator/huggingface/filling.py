"""Fills the "auto" values of a DeepSpeed config as the Trainer and Accelerate do, in their order."""

from __future__ import annotations

from typing import Any, NamedTuple

from cfgx.base.values import Position, Table, Unknown
from cfgx.frameworks import transformers
from cfgx.translator.arithmetic import compute
from cfgx.translator.ds_config.meaning import AUTO, ZERO
from cfgx.translator.huggingface.accelerate import Accelerate
from cfgx.translator.huggingface.arguments import TrainerArguments
from cfgx.translator.reading import Setting

_BY_NAME = {
    "gradient_accumulation_steps": "gradient_accumulation_steps",
    "gradient_clipping": "max_grad_norm",
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.eps": "adam_epsilon",
    "optimizer.params.weight_decay": "weight_decay",
    "scheduler.params.warmup_max_lr": "learning_rate",
}
# The launcher's options, the keys that they fill, and what does where they are not given.
BY_LAUNCHER = {
    "gradient_accumulation_steps": ("gradient_accumulation_steps", AUTO),
    "gradient_clipping": ("gradient_clipping", AUTO),
    "zero_stage": (f"{ZERO}.stage", 2),
    "offload_optimizer_device": (f"{ZERO}.offload_optimizer.device", "none"),
    "offload_param_device": (f"{ZERO}.offload_param.device", "none"),
    "offload_optimizer_nvme_path": (f"{ZERO}.offload_optimizer.nvme_path", "none"),
    "offload_param_nvme_path": (f"{ZERO}.offload_param.nvme_path", "none"),
    "zero3_save_16bit_model": (f"{ZERO}.stage3_gather_16bit_weights_on_model_save", False),
}
BY_WIDTH = {
    f"{ZERO}.reduce_bucket_size": lambda hidden: hidden * hidden,
    f"{ZERO}.stage3_prefetch_bucket_size": lambda hidden: int(0.9 * hidden * hidden),
    f"{ZERO}.stage3_param_persistence_threshold": lambda hidden: 10 * hidden,
}


class ConfigConflict(NamedTuple):
    """A literal of the config that the Trainer compares with its own value, and refuses."""

    path: str
    literal: Any
    position: Position | None
    value: Any
    sources: tuple[Setting, ...]
    filled_by: Setting | None
    """The launcher's option that put the literal there, if one did."""


def copied(table: Table) -> Table:
    copy = Table(table.position)
    for key, value in table.items():
        copy.put(key, copied(value) if isinstance(value, Table) else value, table.where(key))
    return copy


def generated_config(launcher: Accelerate, position: Position | None) -> Table:
    """The config that Accelerate makes where it is given no JSON, before it is filled."""
    paths = ["train_batch_size", "train_micro_batch_size_per_gpu"]
    for name, (path, _) in BY_LAUNCHER.items():
        device = launcher.value(name.replace("nvme_path", "device"))
        if not name.endswith("nvme_path") or device == "nvme":
            paths.append(path)
    table = Table(position)
    for path in paths:
        *sections, name = path.split(".")
        node = table
        for section in sections:
            node = node.setdefault(section, Table(position))
        node[name] = AUTO
    return table


class Filling:
    """A DeepSpeed config while its "auto" values are filled, with the settings that gave each one."""

    def __init__(self, table: Table, args: TrainerArguments, launcher: Accelerate) -> None:
        self.original, self.table = table, copied(table)
        self.args, self.launcher = args, launcher
        self.sources: dict[str, tuple[Setting, ...]] = {}
        """For each key that was filled or compared, the settings that gave the value."""
        self.filled: set[str] = set()
        self.conflicts: list[ConfigConflict] = []

    def find(self, path: str) -> tuple[Table, str]:
        *sections, name = path.split(".")
        node: Any = self.table
        for section in sections:
            node = node.get(section) if isinstance(node, Table) else None
        return (node if isinstance(node, Table) else Table()), name

    def literal(self, path: str) -> Any:
        node, name = self.find(path)
        return node.get(name)

    def fill(self, path: str, value: Any, *sources: Setting, must_match: bool = True) -> None:
        node, name = self.find(path)
        literal = node.get(name)
        if literal == AUTO:
            node[name], self.sources[path] = value, sources
            self.filled.add(path)
        elif must_match and literal is not None:
            parts = [
                each for side in (literal, value) for each in (side if isinstance(side, list) else [side])
            ]
            if literal != value and not any(isinstance(part, Unknown) for part in parts):
                filler = next(iter(self.sources.get(path, ())), None)
                position = filler.position if filler and filler.position else node.where(name)
                self.conflicts.append(ConfigConflict(path, literal, position, value, sources, filler))
            elif literal == value:
                self.sources[path] = (*self.sources.get(path, ()), *sources)

    def by_launcher(self) -> None:
        launcher = self.launcher
        for name, (path, default) in BY_LAUNCHER.items():
            if self.literal(path) == AUTO:
                option = launcher.setting(name, default)
                value = launcher.is_on(name) if default is False else option.value
                if value != AUTO:
                    self.fill(
                        path,
                        value.lower() if name.endswith("device") and isinstance(value, str) else value,
                        option,
                    )
        self.table.setdefault("gradient_accumulation_steps", 1)

    def by_precision(self, dtype: Any, *sources: Setting) -> None:
        """Accelerate adds the section of the job's precision where the config lacks it.

        It does not know the old name `bfloat16`, and DeepSpeed reads that only if there is no `bf16`.
        """
        for section in ("fp16", "bf16"):
            if section not in self.table:
                self.table[section] = Table(self.table.position)
                self.table[section]["enabled"] = AUTO
            on = compute(lambda name, wanted: name.replace("fp8", "bf16") == wanted, dtype, section)
            self.fill(f"{section}.enabled", on, *sources, must_match=False)

    def by_trainer(self, world: Any, micro: Setting) -> None:
        args = self.args
        accumulation = args["gradient_accumulation_steps"]
        self.fill("train_micro_batch_size_per_gpu", micro.value, micro)
        total = compute(
            lambda ranks, size, steps: ranks * size * steps, world, micro.value, accumulation.value
        )
        self.fill("train_batch_size", total, micro, accumulation)
        for path, name in _BY_NAME.items():
            if self.literal(path) is not None:
                self.fill(path, args.value(name), args[name])
        if self.literal("optimizer.params.betas") is not None:
            betas = (args["adam_beta1"], args["adam_beta2"])
            self.fill("optimizer.params.betas", [beta.value for beta in betas], *betas)
        self.fill("scheduler.params.warmup_min_lr", 0, must_match=False)
        for dtype in ("fp16", "bf16") if args.hidden is None else ():
            switches = [args[dtype], *(args[n] for n in (f"{dtype}_full_eval",) if args.is_set(n))]
            on = compute(lambda *values: any(values), *(switch.value for switch in switches))
            self.fill(f"{dtype}.enabled", on, *switches)
        if transformers.FILLS_AMP_SECTION.holds_in(args.release):
            self.fill("amp.enabled", False, must_match=False)
            self.fill("amp.opt_level", args.value("fp16_opt_level"), must_match=False)

    def by_run(self, steps: Any, length: Setting, warmup: Any, warmups: tuple[Setting, ...]) -> None:
        self.fill("scheduler.params.total_num_steps", steps, length)
        path = "scheduler.params.warmup_num_steps"
        # Releases differ on whether no warm-up is 0 steps or 1, and DeepSpeed makes 2 of either.
        if warmup == 0 and self.literal(path) in (0, 1):
            warmup = self.literal(path)
        elif transformers.FILLS_ONE_WARMUP_STEP_AT_LEAST.holds_in(self.args.release):
            warmup = compute(max, 1, warmup)
        self.fill(path, warmup, *warmups)

    def by_model(self, hidden: Any) -> None:
        for path, size in BY_WIDTH.items():
            self.fill(path, compute(size, hidden), must_match=False)
