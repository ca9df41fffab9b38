"""Moves a job from ColossalAI's legacy engine to Booster. Its config stays, and is read at run time."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.codemods.colossalai_gpc_to_colossalai.moving import move_to_booster
from cfgx.codemods.colossalai_to_colossalai import jobs
from cfgx.codemods.colossalai_to_colossalai.jobs import GPC, INITIALIZE, WITHOUT_CONFIG, ColossalJob
from cfgx.codemods.colossalai_to_colossalai.legacy import FIX, is_kept_on_legacy
from cfgx.codemods.colossalai_to_colossalai.names import current, needs_gpc
from cfgx.codemods.colossalai_to_colossalai.upgrade import upgrade
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.nodes import module_of
from cfgx.codemods.engine.project import Project
from cfgx.frameworks.colossalai import LAUNCH_TAKES_CONFIG, NAME


def migrate(project: Project) -> Iterator[CodeChange]:
    attempts: list[tuple[ColossalJob, CodeChange]] = []
    for job in jobs.find_jobs(project, [".initialize(", " initialize("]):
        configured = [call for call in job.launches if jobs.config_argument(project, call)]
        engines = [node for node, name in job.references if current(name) == INITIALIZE]
        if not (engines or (configured and job.naming(GPC))):
            if job.launches and any(module_of(call).calls.get("load_config") for call in job.launches):
                yield CodeChange(project, job.launches[0])  # it has moved; its config may still name AMP_TYPE
            continue
        anchor = [*configured, *engines][0]
        change = CodeChange(project, anchor)
        if not configured:
            message = "no launch with a config leads to this engine"
            change.block(anchor, "engine", message, "Run the codemod on the folder that holds the whole job.")
            yield change
        elif LAUNCH_TAKES_CONFIG.holds_in(project.target_release):
            message = f"Booster code is written for {NAME} {WITHOUT_CONFIG} or later"
            change.block(anchor, "target-release", message, "Name a later release, or none.")
            yield change
        else:
            if is_kept_on_legacy(job):
                change.block(anchor, "legacy-engine", f"it calls {FIX}()", "")
            else:
                move_to_booster(change, job, configured)
            attempts.append((job, change))
    _hold_back_sharers(attempts)
    for job, change in attempts:
        stays = change.blocked and (job.is_from_before_legacy or is_kept_on_legacy(job))
        yield _upgraded(job, change) if stays else change


def _hold_back_sharers(attempts: list[tuple[ColossalJob, CodeChange]]) -> None:
    """A file that uses gpc cannot serve both a job that stays on it and one that moves."""
    staying = [job for job, change in attempts if change.blocked]
    for held in staying:
        files = {module_of(node) for node, name in held.references if needs_gpc(current(name))}
        for job, change in attempts:
            if not change.blocked and not files.isdisjoint(job.modules):
                message = "this job shares code with one that needs gpc"
                change.block(change.anchor, "shared-code", message, "Leave that one out with --exclude.")
                staying.append(job)


def _upgraded(job: ColossalJob, attempt: CodeChange) -> CodeChange:
    """The job on `colossalai.legacy`, with a warning for each kind of thing that keeps it from Booster."""
    project = attempt.project
    change = CodeChange(project, attempt.anchor)
    if not is_kept_on_legacy(job):
        upgrade(change, job, project.source_release or project.pinned(job.entries[0], NAME))
    for finding in {each.code: each for each, _ in reversed(attempt.blockers)}.values():
        message = f"the job stays on colossalai.legacy: {finding.message}"
        hint = f"{finding.hint} To try Booster again, remove the call of {FIX}().".strip()
        change.note(finding.position or attempt.anchor, finding.code, message, hint, "warning")
    return change
