"""Reads a legacy engine's job from its gpc.config, its launch script, its train script, or all three."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Unknown
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import ESSENTIAL
from cfgx.syntax.python.values import Call, Function, settle
from cfgx.translator.draft import Draft
from cfgx.translator.gpc import clipping, conventions, launch_score, layout, uses_engine
from cfgx.translator.gpc.accounting import account
from cfgx.translator.gpc.config import GpcConfig
from cfgx.translator.gpc.driver_input import GpcInput
from cfgx.translator.gpc.job import GpcJob
from cfgx.translator.gpc.loading import LoadedConfig, load_named, load_source
from cfgx.translator.gpc.precision import read_precision
from cfgx.translator.gpc.script import EngineScript, is_setup_module
from cfgx.translator.pytorch import curve_code, generated
from cfgx.translator.pytorch.native import encode, stated_steps
from cfgx.translator.pytorch.optimizers import read_optimizer
from cfgx.translator.pytorch.schedulers import read_scheduler, report_overridden_rate
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_IN_THE_CONFIG: tuple[PlanKey, ...] = (
    *(key for key in ESSENTIAL if not key.endswith((".world", ".data", ".context", ".ramp", ".global"))),
    "optimizer.clip_norm",
)
_FOR_THE_DRIVER = (
    "parallel", "fp16", "zero", "clip_grad_norm", "gradient_accumulation", "gradient_handler", "torch_ddp",
    "NUM_MICRO_BATCHES",
)  # fmt: skip


def read(job: Job, draft: Draft) -> GpcJob:
    native: GpcInput = {"driver": "colossalai-gpc", "upgrades": [], "gaps": [], "environment": {}}
    launch = _launch(job, draft)
    source = _script_source(job, launch)
    loaded = _load(job, source, launch)
    if isinstance(loaded, Unknown):
        for key in _IN_THE_CONFIG:
            draft.put(key, loaded)
        native["config"] = encode(loaded)
        return GpcJob(driver_input=native, launch=launch)
    config = GpcConfig(draft, loaded.table, loaded.tree)
    clipping.read_release(config, loaded.text + (source.text if source else ""))
    if source and is_setup_module(source):
        generated.read_constants(draft, job.python(source, launch))
        _read_ramp(config)
        native["module"] = source.path
    layout.read_parallel(config)
    script = _script(job, source, launch, config)
    batches = layout.read_batch(config, script.loader_batch() if script else None, sure="module" in native)
    kind = read_precision(config, script.shards_parameters() if script and "zero" in config.raw else None)
    native["shard_param"] = draft.plan.sharding.stage not in (1, 2)
    native["clips_itself"] = script is not None and script.mends_clipping()
    clipping.read_clipping(config, kind, mended=native["clips_itself"])
    _read_run(config, script, batches)
    conventions.read_model(config)
    if script is None:
        native.update(conventions.read_optimizer_section(config))
        native["scheduler"] = conventions.read_scheduler_section(config)
    else:
        built = read_optimizer(draft, script.argument("optimizer"))
        native["optimizer"], native["no_decay"] = built["optimizer"], built["no_decay"]
        if draft.plan.optimizer.name is None:
            conventions.read_constants(config, conventions.OPTIMIZER)
        native["scheduler"] = _read_scheduler(config, script, batches, native["gaps"])
        script.read_loop()
        script.read_changes()
    functions = (ast.unparse(value.node) for value in config.table.values() if isinstance(value, Function))
    schedule_constants = account(config, "\n".join([script.text, *functions]) if script else None)
    native["config"] = _native_config(config, batches)
    if "module" not in native:
        native["upgrades"] += _taken_from_the_plan(config)
    mode = draft.get("recompute.mode")
    native["recompute"] = None if isinstance(mode, Unknown) else mode not in (None, "none")
    native["steps"] = stated_steps(draft)
    return GpcJob(
        driver_input=native,
        launch=launch,
        calls=script.run.calls if script else [],
        config=config,
        script=script,
        schedule_constants=schedule_constants,
    )


def _launch(job: Job, draft: Draft) -> Launch | None:
    if job.kind != "shell":
        return None
    launches = [launch for launch in job.launches if launch_score(job, launch)] or job.launches
    if not launches:
        message = "the script starts no Python program"
        raise CfgxError(
            "no-launch", message, Position(job.source.path), "Give the config file instead of the script."
        )
    launch = job.choose(launches)
    ranks = draft.state(f"{launch.launcher} ranks", launch.world, launch.world_position)
    draft.take("parallel.world", ranks)
    if isinstance(launch.ranks_per_node, int) and launch.world == draft.plan.parallel.world:
        draft.put("parallel.ranks_per_node", launch.ranks_per_node, ranks)
    return launch


def _script_source(job: Job, launch: Launch | None) -> Source | None:
    if launch is None and job.kind != "python":
        return None
    source = job.script(launch) if launch else job.source
    return source if source and uses_engine(source.text) else None


def _load(job: Job, script: Source | None, launch: Launch | None) -> LoadedConfig | Unknown:
    if script is None and launch is None:
        if job.kind not in ("python", "json"):
            message = f"a gpc.config is Python, and this is a {job.kind} file"
            raise CfgxError("no-job-found", message, Position(job.source.path), "Give the config's .py file.")
        return load_source(job, job.source)
    try:
        return load_named(job, script, launch)
    except CfgxError as error:
        position = error.finding.position
        if launch is None or script is None or position is None or position.path != script.path:
            raise
        return load_named(job, None, launch)


def _script(job: Job, source: Source | None, launch: Launch | None, config: GpcConfig) -> EngineScript | None:
    if source is None:
        return None
    try:
        script = EngineScript(job, source, launch, config.draft, config.table)
    except CfgxError as error:
        if is_setup_module(source):
            raise
        job.findings.append(error.finding.as_warning("only the config is read"))
        return None
    return script if script.call is not None else None


def _read_ramp(config: GpcConfig) -> None:
    if ramp := config.first("BATCH_RAMP"):
        edited = Unknown("global_batch() has been edited", ramp.position)
        known = generated.is_unedited_function(config.table.get("global_batch"), "global_batch")
        config.draft.put("batch.ramp", ramp.value if known else edited, ramp)


def _read_run(config: GpcConfig, script: EngineScript | None, batches: Any) -> None:
    draft = config.draft
    if script is not None:
        script.read_model_calls()
        if not script.is_setup_module:
            script.read_length(batches)
    counted = draft.has("run.steps")
    table = conventions.RUN
    if script is not None and not script.is_setup_module and (counted or draft.has("run.epochs")):
        table = {"run.seed": table["run.seed"]}
    conventions.read_constants(config, table)
    if not counted and draft.has("run.steps") and batches != 1 and not (script and script.is_setup_module):
        origin = draft.origins["run.steps"]
        hint = "If it counts loader batches, give --set run.steps=N."
        draft.assume(f"{origin.setting} is assumed to count optimizer steps", origin.position, hint)


def _read_scheduler(config: GpcConfig, script: EngineScript, batches: Any, gaps: list[str]) -> Any:
    draft, scheduler = config.draft, script.scheduler()
    if not isinstance(scheduler, Call):
        return read_scheduler(draft, scheduler)
    ticks = script.ticks(scheduler, batches)
    if isinstance(ticks, Unknown):
        return read_scheduler(draft, ticks)
    native = read_scheduler(draft, _over_the_config(scheduler, config), ticks or 1, by_epoch=not ticks)
    report_overridden_rate(draft, script.run)
    if ticks > 1:
        gaps.append("The script steps its scheduler after every batch, which the smoke run does not repeat.")
        return encode(Unknown("the scheduler is stepped after every batch"))
    return encode(draft.get("schedule.hold")) if not ticks and draft.has("schedule.hold") else native


def _over_the_config(scheduler: Call, config: GpcConfig) -> Call:
    """A LambdaLR whose factor takes its names from gpc.config, as if it were written in the config."""
    factor, curve = scheduler.argument(1, "lr_lambda"), config.table.get(curve_code.FUNCTION)
    if not (isinstance(factor, Function) and isinstance(curve, Function)):
        return scheduler
    node = generated.rate_factor_over_config(factor.node)
    if node is None:
        return scheduler
    inner = Function(node, factor.position or scheduler.position, curve.closure, {})
    return Call(scheduler.callee, [scheduler.args[0], inner], scheduler.kwargs, scheduler.position)


def _taken_from_the_plan(config: GpcConfig) -> list[str]:
    """What the config only implies, so that the run cannot find a misreading of it."""
    implied = {"the batch size": _stated_batch(config) is None, "the sharding stage": "zero" in config.raw}
    return [
        f"left out: {what}, which the run takes from cfgx's reading"
        for what, is_so in implied.items()
        if is_so
    ]


def _stated_batch(config: GpcConfig) -> Setting | None:
    """The setting that gives one rank's batch as it is."""
    stated = next(
        (s for s in config.draft.settings.values() if s.name.endswith(".batch_size") and s.keys), None
    )
    stated = stated or config.first(*layout.RANK_BATCH)
    is_plain = (
        stated and "batch.micro" in stated.keys and "batch.global" not in stated.keys and not stated.note
    )
    return stated if is_plain else None


def _native_config(config: GpcConfig, batches: Any) -> dict[str, Any]:
    draft = config.draft
    native = {key: encode(config.raw[key]) for key in _FOR_THE_DRIVER if key in config.raw}
    if "model.num_chunks" in config.raw:
        native["model"] = {"num_chunks": encode(config.raw["model.num_chunks"])}
    if stated := _stated_batch(config):
        native["BATCH_SIZE"] = encode(settle(stated.value))
    elif all(
        isinstance(size, int) for size in (batches, draft.get("batch.global"), draft.get("parallel.data"))
    ):
        native["BATCH_SIZE"] = draft.get("batch.global") // draft.get("parallel.data") // max(1, batches)
    elif all(
        isinstance(size, int) for size in (batches, draft.get("batch.micro"), draft.get("batch.accumulation"))
    ):
        native["BATCH_SIZE"] = draft.get("batch.micro") * draft.get("batch.accumulation") // max(1, batches)
    return native
