"""A Trainer job on DeepSpeed: its config, filled, and what that takes over from the Trainer's arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Origin
from cfgx.syntax.shell.results import Word
from cfgx.translator.arithmetic import compute, solve_layout
from cfgx.translator.ds_config import sections
from cfgx.translator.ds_config.config import DeepSpeedConfig
from cfgx.translator.ds_config.loading import CONFIG_INPUT, load_launch_config, load_source, missing_config
from cfgx.translator.ds_config.meaning import ACCUMULATION, MICRO, TOTAL
from cfgx.translator.huggingface.accelerate import Accelerate
from cfgx.translator.huggingface.arguments import TrainerArguments
from cfgx.translator.huggingface.filling import BY_WIDTH, Filling, generated_config
from cfgx.translator.huggingface.launches import file_named
from cfgx.translator.huggingface.read_torch import mixed_precision
from cfgx.translator.huggingface.read_training import ADAM_ARGUMENTS, ADAMS, micro_batch
from cfgx.translator.huggingface.schedules import warmup_steps

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.translator.reading import Setting

_IN_THE_CONFIG: tuple[PlanKey, ...] = (
    "precision.dtype",
    "sharding.stage",
    "offload.optimizer",
    "offload.parameters",
    "optimizer.clip_norm",
    "optimizer.name",
    "schedule.warmup",
    "schedule.decay",
)
_BATCH: dict[str, PlanKey] = {
    MICRO: "batch.micro",
    ACCUMULATION: "batch.accumulation",
    TOTAL: "batch.global",
}
OPTIMIZER_ARGUMENTS = (
    "optim",
    "optim_args",
    "adafactor",
    "learning_rate",
    "weight_decay",
    *ADAM_ARGUMENTS.values(),
)
SCHEDULE_ARGUMENTS = ("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "warmup_ratio")


def load_config(
    job: Job, launch: Launch | None, args: TrainerArguments, launcher: Accelerate
) -> Table | Unknown | None:
    """The JSON that the Trainer or the launcher names; None where Accelerate makes the config."""
    if args.is_set("deepspeed"):
        setting, words = (
            args["deepspeed"],
            args.stated["deepspeed"].words if "deepspeed" in args.stated else None,
        )
    elif launcher.value("deepspeed_config_file", "none") != "none":
        setting, words = launcher.setting("deepspeed_config_file", None), None
    else:
        return None
    args.draft.link("sharding.stage", setting)
    if isinstance(setting.value, Table):
        return setting.value
    if args.front_end and (preset := args.front_end.preset("deepspeed", setting.value, setting.position)):
        return preset
    value = setting.value if isinstance(setting.value, Unknown) else str(setting.value)
    word = words[0] if words else Word((value,), setting.position or Position(job.source.path))
    if launch is not None:
        return load_launch_config(job, launch, word)
    if source := job.files.read(job.given.get(CONFIG_INPUT, "")):
        job.used.add(CONFIG_INPUT)
    elif word.prefix.lstrip().startswith("{"):
        from cfgx.syntax import hjson

        return hjson.loads(word.parts, word.position.path, first_line=word.position.line)
    source = source or file_named(job, None, word)
    reason = f"the DeepSpeed config {word.shown} is not found"
    return load_source(job, source) if source else missing_config(reason, word.position)


def read_unseen(args: TrainerArguments, launcher: Accelerate, unknown: Unknown) -> None:
    """Any of the config's sections may take over from the arguments, so only what it must match is known."""
    draft = args.draft
    dtype, settings = mixed_precision(args, launcher)
    for key in _IN_THE_CONFIG:
        draft.put(key, unknown)
    if dtype in ("fp16", "bf16"):
        draft.put("precision.dtype", dtype, *settings)
    draft.put("optimizer.no_decay", unknown)
    draft.take("optimizer.lr", args["learning_rate"])
    draft.take("optimizer.weight_decay", args["weight_decay"])
    args.link("optimizer.name", "optim", *ADAM_ARGUMENTS.values())
    args.link("optimizer.clip_norm", "max_grad_norm")
    args.link("schedule.decay", *SCHEDULE_ARGUMENTS)


class TrainerDeepSpeed:
    """Fills a Trainer job's DeepSpeed config, and reads the parts of the Plan that it decides."""

    def __init__(self, job: Job, args: TrainerArguments, launcher: Accelerate, table: Table | None) -> None:
        self.job, self.args, self.draft = job, args, args.draft
        self.is_generated = table is None
        self.replaced = False
        """Whether Accelerate swaps the Trainer's optimizer for another."""
        position = launcher.table.position if launcher.table else Position(job.source.path)
        self.filling = Filling(
            generated_config(launcher, position) if table is None else table, args, launcher
        )
        self._fill(launcher)
        clash = args.settings.get(ACCUMULATION)
        self.config = DeepSpeedConfig(self.draft, self.filling.table, job.given)
        job.used |= self.config.used
        if clash is not None and clash.name == ACCUMULATION:
            leaf = self.config.leaves[clash.name]
            leaf.name = leaf.spelling = f"{leaf.name} (DeepSpeed config)"
            self.draft.settings.update({leaf.name: leaf, clash.name: clash})

    def _fill(self, launcher: Accelerate) -> None:
        args, filling, draft = self.args, self.filling, self.draft
        dtype, switches = mixed_precision(args, launcher)
        if dtype == "fp8":
            draft.put("precision.fp8", True, switches[0])
        world = draft.get("parallel.world")
        world = Unknown("the job does not say how many GPUs it runs on") if world is None else world
        # Whoever is handed the config fills it first, and the other finds literals.
        if args.is_set("deepspeed"):
            filling.by_trainer(world, micro_batch(args))
        filling.by_launcher()
        filling.by_precision(dtype, *switches)
        if not args.is_set("deepspeed"):
            filling.by_trainer(world, micro_batch(args))
        filling.by_run(draft.get("run.steps"), args["max_steps"], *warmup_steps(args))
        filling.by_model(self._hidden_size())

    def _hidden_size(self) -> Any:
        from cfgx.syntax.hjson import loads

        source, size = self.job.model, self.draft.plan.model.hidden
        config = loads(source.text, source.path) if source and size is None else Table()
        for section in (config, config.get("text_config")):
            sizes = [section.get(name) for name in ("hidden_size", "n_embd", "d_model")] if section else []
            size = size or next((each for each in sizes if isinstance(each, int)), None)
        return size or Unknown("it follows from the model's hidden size", None, ("model.hidden",))

    def read_layout(self) -> None:
        config, draft = self.config, self.draft
        if tensor := config.leaves.get("tensor_parallel.autotp_size"):
            draft.put("parallel.tensor", compute(lambda size: max(1, size or 1), tensor.value), tensor)
        sequence = config.leaves.get("sequence_parallel_size")
        if sequence and not draft.has("parallel.context"):
            draft.take("parallel.context", sequence)
        solve_layout(draft)
        for path, key in _BATCH.items():
            leaf = config.leaves.get(path)
            if leaf is not None:
                draft.link(key, leaf)
                if self.args.hidden is not None and not isinstance(leaf.value, Unknown):
                    draft.take(key, leaf)

    def read_engine(self) -> None:
        self.config.read_precision()
        self.config.read_zero()
        self.config.read_clipping()
        self.config.mark_inert(
            "activation_checkpointing", "Transformers models use PyTorch's gradient checkpointing"
        )
        self.config.mark_inert("steps_per_print", "Accelerate turns DeepSpeed's own printing off")

    def read_optimizer(self) -> bool:
        """Read the config's optimizer, if it has one."""
        if "optimizer.type" not in self.config.leaves:
            return False
        sections.read_optimizer_section(self.config)
        return True

    def check_offloaded_optimizer(self) -> None:
        """With offload, Accelerate swaps the Trainer's optimizer for DeepSpeed's Adam, whatever it was."""
        name = self.args.value("optim")
        offloads = self.draft.get("offload.optimizer") in ("cpu", "nvme")
        if offloads and self.config.value("zero_force_ds_cpu_optimizer") and isinstance(name, str):
            self.replaced = name not in (*ADAMS, "adamw_hf", "adagrad", "lion_32bit", "paged_lion_32bit")
        if self.replaced:
            reason = f"with offload, Accelerate replaces {name} with DeepSpeed's CPU Adam"
            for key in ("optimizer.name", "optimizer.decay_mode"):
                self.draft.put(key, Unknown(reason, self.args["optim"].position))

    def read_scheduler(self) -> bool:
        if "scheduler.type" not in self.config.leaves:
            return False
        sections.read_scheduler_section(self.config)
        return True

    def close(self) -> None:
        """Let each argument share the fate of the keys that it filled."""
        args, draft, filling = self.args, self.draft, self.filling
        for path, sources in filling.sources.items():
            leaf = self.config.leaves.get(path)
            for key in leaf.keys if leaf else ():
                draft.link(key, *sources)
                if path in filling.filled and not path.endswith("betas"):
                    self._credit(key, path, sources)
            if leaf is not None and leaf.role == "inert":
                for source in sources:
                    source.note = source.note or leaf.note
        for conflict in filling.conflicts:
            leaf = self.config.leaves.get(conflict.path)
            for key in leaf.keys if leaf else ():
                draft.link(key, *conflict.sources)
        if "optimizer.type" in self.config.leaves:
            args.ignore(
                "the DeepSpeed config builds the optimizer, and does not use this value", *OPTIMIZER_ARGUMENTS
            )
        if "scheduler.type" in self.config.leaves:
            args.ignore("the DeepSpeed config's scheduler replaces it", *SCHEDULE_ARGUMENTS)
        args.ignore(
            "the DeepSpeed config has no gradient_clipping key to receive this value", "max_grad_norm"
        )
        args.link("precision.dtype", "fp16", "bf16")
        self.config.close()
        self._forget_unwritten()
        self._report_open_sizes()

    def _credit(self, key: PlanKey, path: str, sources: tuple[Setting, ...]) -> None:
        """Point the key's origin at the argument that filled the leaf, since that is where to change it."""
        origins, main = self.draft.origins, next((each for each in sources if each.stated), None)
        origin = origins.get(key)
        if main is None or origin is None or origin.setting != self.config.leaves[path].name:
            return
        if origin.kind != "unknown":
            origin = origin._replace(kind="derived", detail=f'it fills {path}: "auto"')
        origins[key] = origin._replace(setting=main.name, position=main.position)

    def _forget_unwritten(self) -> None:
        """What Accelerate added to the config is no setting of the job."""
        origins = self.draft.origins
        written = Filling(self.filling.original, self.args, self.filling.launcher)
        for path, leaf in self.config.leaves.items():
            added = path in (ACCUMULATION, "fp16.enabled", "bf16.enabled") and "bfloat16" not in leaf.name
            if self.is_generated or (added and written.literal(path) is None):
                leaf.stated = False
                source = next(iter(self.filling.sources.get(path, ())), leaf)
                for key in leaf.keys:
                    if key in origins and origins[key].setting == leaf.name and origins[key].kind == "stated":
                        origins[key] = Origin("default", source.name, detail=source.note or "of Accelerate")
                if self.draft.settings.get(leaf.name) is leaf:
                    del self.draft.settings[leaf.name]

    def _report_open_sizes(self) -> None:
        leaves = [
            self.config.leaves[path]
            for path in BY_WIDTH
            if path in self.filling.filled and path in self.config.leaves
        ]
        open_sizes = [leaf for leaf in leaves if isinstance(leaf.value, Unknown) and leaf.role is None]
        for leaf in open_sizes:
            note = "it follows from the model's hidden size, which is not known; speed and memory may differ"
            self.draft.mark(leaf, "speed", note)
        if open_sizes:
            names = ", ".join(leaf.name.rpartition(".")[2] for leaf in open_sizes)
            message = (
                f'"auto" in {names} depends on the hidden size, which is not known, so cfgx cannot '
                "determine its value"
            )
            self.draft.assume(message, open_sizes[0].position, "Give --model, or --set model.hidden=N.")
