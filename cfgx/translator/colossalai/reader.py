"""Reads Booster code or the older wrappers: a script, its launch script, or a setup module."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position, Unknown
from cfgx.job.job import Job
from cfgx.schemas.plan_keys import WORLD_SIZE_INPUT
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.values import Namespace
from cfgx.translator.arithmetic import compute
from cfgx.translator.colossalai import batch, score, script
from cfgx.translator.colossalai.candidates import put_unseen, read_candidates
from cfgx.translator.colossalai.defects import read_gemini_accumulation, read_host_clipping
from cfgx.translator.colossalai.driver_input import BoosterInput
from cfgx.translator.colossalai.job import BoosterJob
from cfgx.translator.colossalai.layout import FSDP
from cfgx.translator.colossalai.length import read_length
from cfgx.translator.colossalai.loop import Update, find_update
from cfgx.translator.colossalai.mends import read_mends
from cfgx.translator.colossalai.release import settle_release
from cfgx.translator.colossalai.sites import ELSEWHERE, Site, find_site
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.generated import read_constants
from cfgx.translator.pytorch.native import encode, stated_steps
from cfgx.translator.pytorch.optimizers import read_optimizer

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_ENTRIES = ("setup", "train_step")
_MODULE_MARKS = (r"def setup\(", r"def train_step\(", r"MICRO_BATCH\s*=")


def read(job: Job, draft: Draft) -> BoosterJob:
    launch, source = _entry(job, draft)
    native: BoosterInput = {"driver": "colossalai", "upgrades": [], "gaps": [], "environment": {}}
    if launch is not None:
        native["environment"] = {
            n: w.value for n, w in launch.environment.items() if isinstance(w.value, str)
        }
    if source is None:
        assert launch is not None
        return BoosterJob(driver_input=native | _without_script(draft, launch), launch=launch)
    is_module = all(re.search(rf"(?m)^{mark}", source.text) for mark in _MODULE_MARKS)
    run = (
        job.python(source, launch, _ENTRIES) if is_module else job.python(source, launch, known=_world(draft))
    )
    is_module = is_module and "MICRO_BATCH" in run.names
    site = find_site(run)
    if site is None:
        raise CfgxError(
            "no-job-found",
            "with these arguments the code reaches no Booster, plugin or ZeRO wrapper",
            Position(source.path),
            "Give the file that builds the Booster, or the arguments that lead there with --set NAME=VALUE.",
        )
    if is_module and site.scheduler is None and "build_scheduler" in run.names:
        unwritten = Unknown("build_scheduler() returns no scheduler yet", run.names.where("build_scheduler"))
        site = site._replace(scheduler=unwritten)
    found = BoosterJob(driver_input=native, launch=launch, calls=run.calls, run=run, site=site)
    _read_site(draft, run, site, found, is_module=is_module)
    if launch is None and run.arguments:
        found.on_defaults = True
        draft.findings[:] = map(_on_defaults, draft.findings)
    if is_module:
        read_constants(draft, run)
        read_mends(draft, run)
        native["module"] = source.path
    native["steps"] = stated_steps(draft)
    return found


def _on_defaults(finding: Finding) -> Finding:
    """Without its launch line a script is read with defaults that its user may never run."""
    if finding.severity != "error":
        return finding
    return replace(
        finding, severity="warning", message=f"with the script's default arguments, {finding.message}"
    )


def _entry(job: Job, draft: Draft) -> tuple[Launch | None, Source | None]:
    if job.kind == "python":
        return None, job.source
    scripts = [(launch, job.script(launch)) for launch in job.launches]
    training = [launch for launch, source in scripts if source is not None and score(source.text)]
    training = training or [
        launch for launch, source in scripts if source is None and launch.launcher != "python"
    ]
    if not training:
        raise CfgxError(
            "no-job-found",
            f"this {job.kind} file starts no ColossalAI script",
            Position(job.source.path),
            "Give the Python file that builds the Booster, or the script that launches it.",
        )
    launch = job.choose(training)
    draft.take("parallel.world", draft.state("world size", launch.world, launch.world_position))
    if isinstance(launch.ranks_per_node, int) and draft.plan.parallel.world == launch.world:
        draft.put("parallel.ranks_per_node", launch.ranks_per_node, draft.settings["world size"])
    return launch, job.script(launch)


def _without_script(draft: Draft, launch: Launch) -> BoosterInput:
    unknown = Unknown(f"{launch.script.shown} was not found next to its launch script", launch.position)
    draft.report(
        "warning",
        "script-not-found",
        unknown.reason,
        launch.position,
        "Run cfgx where both files are present.",
    )
    put_unseen(draft, unknown)
    for key in ("batch.micro", "batch.accumulation"):
        draft.put(key, unknown)
    if launch.arguments:
        words = draft.state("arguments", [word.shown for word in launch.arguments], launch.position)
        draft.mark(words, "unknown", "their meaning is defined by the train script, which was not found")
    return {"plugin": encode(unknown), "optimizer": encode(unknown), "scheduler": encode(unknown)}


def _world(draft: Draft) -> dict[str, Any]:
    """What the script's own questions about the number of ranks come to."""
    world: Any = draft.plan.parallel.world or Unknown(
        "it depends on the number of GPUs", None, (WORLD_SIZE_INPUT,)
    )
    coordinator = Namespace("DistCoordinator", None)
    coordinator.attributes["world_size"], coordinator.open = world, True
    return {
        "torch.distributed.get_world_size()": world,
        "colossalai.cluster.DistCoordinator()": coordinator,
        "colossalai.cluster.dist_coordinator.DistCoordinator()": coordinator,
    }


def _read_site(draft: Draft, run: PythonRun, site: Site, found: BoosterJob, *, is_module: bool) -> None:
    settle_release(draft, run, site)
    if site.others:
        message = f"the script trains {len(site.others) + 1} models; the first is read"
        draft.report(
            "warning", "several-models", message, site.others[0].position, "Port the others by hand."
        )
        draft.mark(
            draft.state("further models", len(site.others), site.others[0].position), "training", message
        )
    for call in run.find("enable_lora")[:1]:
        adapters = Unknown("the script may call enable_lora", call.position) if call.guards else "adapters"
        draft.put("objective.trained", adapters, draft.state("enable_lora", True, call.position))
    chosen = read_candidates(draft, run, site)
    update = _update(draft, run, site)
    found.update = None if isinstance(update, Unknown) else update
    optimizer = (
        Unknown("cannot find the code that builds the optimizer")
        if site.optimizer is ELSEWHERE
        else site.optimizer
    )
    native, built = found.driver_input, read_optimizer(draft, optimizer)
    native.update(chosen.native)
    native["optimizer"], native["no_decay"] = built["optimizer"], built["no_decay"]
    _read_nvme(draft)
    if chosen.kind == FSDP and draft.plan.optimizer.no_decay in ("vectors", "names"):
        draft.mark(
            draft.settings["parameter groups"],
            "training",
            f"{FSDP} rebuilds the optimizer without its groups",
        )
    native.update(script.read_schedule(draft, run, site, update))
    numbers = batch.read_batch(draft, run, site, update, chosen.arguments, is_module=is_module)
    found.loader_batch = numbers.loader_batch if isinstance(numbers.loader_batch, int) else None
    native["micro_batch"] = encode(numbers.loader_batch)
    native["accumulation"] = encode(numbers.passes)
    native["loss_divisor"] = encode(numbers.loss_divisor)
    native["clip"] = encode(script.read_script_clipping(draft, run, chosen.kind, update))
    native["recompute"] = script.read_recompute(draft, run, site)
    if not is_module:
        script.read_seed(draft, run)
        script.read_changes(draft, run, site, update)
        read_length(draft, run, update)
    if chosen.arguments is not None:
        read_gemini_accumulation(draft, chosen.arguments, numbers.passes)
        if not run.find("register_step_pre_hook"):
            read_host_clipping(draft, chosen.arguments)


def _update(draft: Draft, run: PythonRun, site: Site) -> Update | Unknown:
    stages = draft.plan.parallel.pipeline
    update = find_update(run, site, pipelined=(stages or 1) > 1)
    if stages is None and isinstance(update, Unknown):
        piped = find_update(run, site, pipelined=True)
        return update if isinstance(piped, Unknown) else piped
    return update


def _read_nvme(draft: Draft) -> None:
    """The optimizer moves to NVMe only the state that the plugin has put on the host."""
    stated = {name.partition(".")[2]: setting for name, setting in draft.settings.items() if setting.stated}
    share, folder = stated.get("nvme_offload_fraction"), stated.get("nvme_offload_dir")
    if share is None or share.value == 0 or draft.get("offload.optimizer") in (None, "none"):
        for setting in filter(None, (share, folder)):
            draft.mark(setting, "inert", "no optimizer state on the host goes to NVMe")
        return
    draft.put(
        "offload.optimizer", compute(lambda *_: "nvme", share.value, draft.get("offload.optimizer")), share
    )
    draft.take("offload.fraction", share)
    if folder is not None:
        draft.take("offload.path", folder)
