"""Megatron-DeepSpeed: the JSON decides ZeRO, offload, clipping and loss scaling, and the flags the rest."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.frameworks import megatron
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.ds_config.config import DeepSpeedConfig
from cfgx.translator.ds_config.loading import load_launch_config
from cfgx.translator.ds_config.meaning import ACCUMULATION, MICRO, TOTAL
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.command_line import CommandLine
from cfgx.translator.megatron.read_training import ALL_SCALE_FLAGS, GRADIENT_FLAGS, stated_dtype

CONFIG_FLAG = "--deepspeed_config"
_BATCH_KEYS: dict[str, PlanKey] = {
    TOTAL: "batch.global",
    MICRO: "batch.micro",
    ACCUMULATION: "batch.accumulation",
}
_IN_THE_CONFIG: tuple[PlanKey, ...] = (
    "sharding.stage",
    "offload.optimizer",
    "offload.parameters",
    "optimizer.clip_norm",
)
_LOSS_SCALE: tuple[PlanKey, ...] = ("precision.dynamic_scale", "precision.loss_scale")
_CURRICULUM = "curriculum_learning.enabled"


class MegatronDeepSpeed:
    """Reads the JSON of a job under `--deepspeed`. `config` is an Unknown where that cannot be found."""

    def __init__(self, job: Job, args: MegatronArguments, line: CommandLine) -> None:
        self.args, self.draft = args, args.draft
        flag = args.flag(CONFIG_FLAG) or args.flag("--deepspeed-config")
        word = flag.words[0] if flag and flag.words else None
        self._switches = args.stated("--deepspeed", CONFIG_FLAG, "--deepspeed-config")
        table: Any = Unknown("the job's DeepSpeed config was not found", args.position("--deepspeed"))
        if isinstance(args.value("--deepspeed"), Unknown):
            table = args.value("--deepspeed")
        elif word is not None and line.launch is not None:
            table = load_launch_config(job, line.launch, word)
        self.config = table if isinstance(table, Unknown) else DeepSpeedConfig(self.draft, table, job.given)
        self._used = job.used

    def sequence(self) -> Any:
        """The tokens of one sample, which a curriculum varies."""
        config = self.config
        varies = [
            name for name in ("--random-ltd", "--data-efficiency-curriculum-learning") if self.args.flag(name)
        ]
        if (
            isinstance(config, DeepSpeedConfig)
            and _CURRICULUM in config.leaves
            and config.is_on(_CURRICULUM) is not False
        ):
            varies.append(_CURRICULUM)
        if varies:
            return Unknown(f"{varies[0]} varies the tokens of a step", self.args.position("--deepspeed"))
        return self.draft.get("model.sequence")

    def offer_batch(self) -> None:
        """Where no flag states the global batch, the JSON does."""
        if megatron.HAS_GLOBAL_BATCH.holds_in(self.args.release):
            return
        if isinstance(self.config, Unknown):
            self.draft.put("batch.global", self.config)
            return
        for path, key in _BATCH_KEYS.items():
            if path in self.config.leaves and key != "batch.micro":
                self.draft.take(key, self.config.leaves[path])

    def count_steps(self) -> None:
        """There, an iteration is also only one micro-batch, unless DeepSpeed's pipeline runs it."""
        draft = self.draft
        if (
            not megatron.HAS_GLOBAL_BATCH.holds_in(self.args.release)
            and not self.args.flag("--gas")
            and draft.get("batch.accumulation") != 1
        ):
            steps = compute(int.__floordiv__, draft.get("run.steps"), draft.get("batch.accumulation"))
            draft.put("run.steps", steps, *self.args.stated("--train-iters"), how="iterations / accumulation")

    def read(self) -> None:
        """Call it once the batch is read."""
        args, draft, config = self.args, self.draft, self.config
        unused = ("--clip-grad", *ALL_SCALE_FLAGS, *GRADIENT_FLAGS, "--use-distributed-optimizer")
        args.mark("inert", "under --deepspeed, the JSON decides this", *unused)
        if isinstance(config, Unknown):
            dtype = draft.put("precision.dtype", stated_dtype(args), *args.stated("--fp16", "--bf16"))
            for key in (*_IN_THE_CONFIG, *(_LOSS_SCALE if dtype == "fp16" else ())):
                draft.put(key, config, *self._switches)
        else:
            self._read_precision(config)
            config.read_zero()
            config.read_clipping()
            self._settle_batch(config)
            for block in ("optimizer", "scheduler"):
                config.mark_inert(block, f"Megatron hands DeepSpeed its own {block}")
            config.mark_inert(
                "activation_checkpointing", "Megatron's flags configure activation recomputation"
            )
            config.close()
            self._used |= config.used
        draft.link("sharding.stage", *self._switches)
        self._settle_flags()

    def _read_precision(self, config: DeepSpeedConfig) -> None:
        draft, flags, ours = self.draft, self.args.stated("--fp16", "--bf16"), stated_dtype(self.args)
        config.read_precision()
        theirs = draft.get("precision.dtype")
        draft.link("precision.dtype", *flags)
        if ours == theirs or draft.origins["precision.dtype"].kind == "given":
            return
        if theirs == "fp32" or isinstance(theirs, Unknown):
            draft.put("precision.dtype", ours, *flags)
        if isinstance(ours, str) and isinstance(theirs, str):
            flag = "no --fp16 or --bf16" if ours == "fp32" else f"--{ours}"
            key = "neither fp16 nor bf16" if theirs == "fp32" else f"{theirs}.enabled"
            message = f"the job has {flag}, but its DeepSpeed config has {key}"
            hint = f"Make them agree. The job is read as {draft.get('precision.dtype')}."
            position = self.args.position("--fp16", "--bf16", "--deepspeed")
            if "fp32" in (ours, theirs):
                draft.report("warning", "precision-conflict", message, position, hint)
            else:
                draft.depart("two precisions", [ours, theirs], position, "precision-conflict", message, hint)

    def _settle_batch(self, config: DeepSpeedConfig) -> None:
        for path, key in _BATCH_KEYS.items():
            leaf, actual = config.leaves.get(path), self.draft.get(key)
            if leaf is None or leaf.keys:
                continue
            if leaf.value == actual or isinstance(leaf.value, Unknown) or isinstance(actual, Unknown):
                self.draft.link(key, leaf)
                continue
            self.draft.mark(leaf, "inert", f"the flags make it {actual}")
            if key == "batch.micro":
                message = f"{path} is {leaf.value}, but --micro-batch-size is {actual}"
                hint = (
                    "Set both to the same value: DeepSpeed derives the gradient accumulation from the "
                    "value in its config."
                )
                if self.draft.origins[key].kind == "given":
                    self.draft.report(
                        "warning", "micro-batch-conflict", message, leaf.position, hint, about=(path,)
                    )
                else:
                    sizes = [actual, leaf.value]
                    self.draft.depart(
                        "two micro batches", sizes, leaf.position, "micro-batch-conflict", message, hint
                    )

    def _settle_flags(self) -> None:
        args, draft = self.args, self.draft
        stage = draft.get("sharding.stage")
        if isinstance(stage, Unknown) or args.value("--zero-stage") == stage:
            draft.link("sharding.stage", *args.stated("--zero-stage"))
        else:
            args.mark("inert", f"the JSON sets the stage, to {stage}", "--zero-stage")
        draft.link("parallel.pipeline", *args.stated("--no-pipeline-parallel"))
        draft.link("offload.optimizer", *args.stated("--cpu-optimizer"))
        if draft.plan.recompute.mode != "none":
            draft.link("recompute.mode", *args.stated("--deepspeed-activation-checkpointing"))

    def as_flags(self) -> dict[str, list[str]]:
        """The JSON's clipping, precision and loss scale, in Megatron's own flags."""
        if isinstance(self.config, Unknown):
            return {}
        value = self.config.value
        pairs = {"--clip-grad": compute(lambda limit: limit or 0, value("gradient_clipping"))}
        if self.config.is_on("fp16.enabled") is True:
            pairs |= {
                "--loss-scale": value("fp16.loss_scale"),
                "--initial-loss-scale": compute(lambda power: 2.0**power, value("fp16.initial_scale_power")),
                "--min-loss-scale": compute(lambda least: least or 1, value("fp16.min_loss_scale")),
                "--loss-scale-window": value("fp16.loss_scale_window"),
                "--hysteresis": compute(lambda count: max(1, int(count)), value("fp16.hysteresis")),
            }
        flags = {name: [str(value)] for name, value in pairs.items() if isinstance(value, int | float)}
        return flags | {
            f"--{name}": [] for name in ("fp16", "bf16") if self.config.is_on(f"{name}.enabled") is True
        }
