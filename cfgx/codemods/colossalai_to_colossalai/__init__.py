"""Moves a job from an older ColossalAI to the current one, or mends it for the release that it pins."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator

from cfgx.codemods.colossalai_to_colossalai.jobs import WITHOUT_CONFIG, ColossalJob, find_jobs
from cfgx.codemods.colossalai_to_colossalai.legacy import FIX
from cfgx.codemods.colossalai_to_colossalai.upgrade import upgrade
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.nodes import dotted
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared.schedulers import rewrite_scheduler, scheduler_calls
from cfgx.frameworks.colossalai import LAUNCH_TAKES_CONFIG, LEGACY_PACKAGE, NAME, SCHEDULERS_RESUME

_CANNOT_RESUME = ("CosineAnnealingWarmupLR", "FlatAnnealing", "PolynomialWarmupLR", "MultiStepWarmupLR")
_STALE_WORDS = [
    *(f"{NAME}.{each}" for each in ("amp", "builder", "co", "engine", "gemini", "gl", "initialize", "nn")),
    *(f"{NAME}.{each}" for each in ("kernel", "pipeline", "registry", "tensor", "trainer", "utils", "zero")),
    f"from {NAME} import",
    "GeminiPlugin",
]


def migrate(project: Project) -> Iterator[CodeChange]:
    held: list[str] = []
    for job in find_jobs(project, _STALE_WORDS):
        # A file beside a job that stays may be one that it loads at run time.
        if not job.launches and job.entries[0].startswith(tuple(held)):
            continue
        anchors = [*job.launches, *(node for node, _ in job.references)]
        anchors += [alias for module in job.modules for alias in module.aliases]  # type: ignore[misc]
        if not anchors:
            continue
        change, target = CodeChange(project, anchors[0]), project.target_release
        pinned = project.pinned(job.entries[0], NAME)
        release = project.source_release or pinned
        if target and LAUNCH_TAKES_CONFIG.holds_in(target):
            if release in (None, target):
                _mend_schedulers(change, job, target)
            else:
                message = f"only {NAME} {WITHOUT_CONFIG} or later can be upgraded to"
                change.block(anchors[0], "target-release", message, "Name a later release, or none.")
        elif pinned and not (target or project.source_release) and _is_kept(pinned):
            _mend_schedulers(change, job, pinned)
        else:
            upgrade(change, job, release)
            if job.initializers and any(each.name == FIX for each in change.supplied):
                message = "the job now runs on colossalai.legacy, which ColossalAI no longer maintains"
                hint = "To move it to Booster, run 'colossalai-gpc->colossalai' in place of this codemod."
                change.note(job.initializers[0], "legacy-engine", message, hint, "warning")
        if change.blocked and job.launches:
            held += [os.path.join(os.path.dirname(entry), "") for entry in job.entries]
        if change.planned or change.blocked:
            yield change


def _is_kept(pinned: str) -> bool:
    """Whether a job with this pin is upgraded only on request."""
    return LEGACY_PACKAGE.holds_in(pinned) and LAUNCH_TAKES_CONFIG.holds_in(pinned)


def _mend_schedulers(change: CodeChange, job: ColossalJob, release: str) -> None:
    """0.3.3 cannot save its warm-up schedulers, and 0.3.4 resumes them at the wrong rate."""
    flow = change.project.flow
    if SCHEDULERS_RESUME.holds_in(release) or not _saves_a_scheduler(change.project, job):
        return
    for call in (call for module in job.modules for call in scheduler_calls(flow, module, NAME)):
        names = [name.rpartition(".")[2] for name in flow.names(call.func)]
        if any(name.startswith(_CANNOT_RESUME) for name in names) and rewrite_scheduler(change, call):
            message = f"{NAME} {release} cannot save and resume {names[0]}, so torch now gives the same curve"
            change.note(call, "scheduler-save", message, f"The pin stays. To upgrade, name {NAME}@RELEASE.")


def _saves_a_scheduler(project: Project, job: ColossalJob) -> bool:
    files = project.below(*project.above(*job.entries))
    for module in project.mentioning(["_lr_scheduler", "state_dict"], among=files):
        if module.calls.get("save_lr_scheduler") or module.calls.get("load_lr_scheduler"):
            return True
        for call in (*module.calls.get("state_dict", ()), *module.calls.get("load_state_dict", ())):
            owner = call.func.value if isinstance(call.func, ast.Attribute) else call.func
            makers = (node.func for node, _ in project.flow.origins(owner) if isinstance(node, ast.Call))
            if "sched" in dotted(owner).lower() or any(dotted(each).endswith("LR") for each in makers):
                return True
    return False
