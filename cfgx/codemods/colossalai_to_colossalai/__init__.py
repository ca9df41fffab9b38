"""Moves a job from an older ColossalAI to the current one, or mends it for the release that it pins."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator

from cfgx.codemods.colossalai_to_colossalai import gemini, wrappers
from cfgx.codemods.colossalai_to_colossalai.jobs import (
    WITHOUT_CONFIG,
    ColossalJob,
    config_argument,
    find_jobs,
    is_launcher,
    is_table,
    move_pin,
)
from cfgx.codemods.colossalai_to_colossalai.names import GONE, LEGACY, current, move_imports, needs_gpc
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import imported_name
from cfgx.codemods.engine.nodes import arguments, constant, dotted, parent
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared.schedulers import rewrite_scheduler, scheduler_calls
from cfgx.frameworks.colossalai import (
    GEMINI_PLACES_BY_DEVICE,
    GEMINI_PLACES_STATICALLY,
    GEMINI_RENAMED_ARGUMENTS,
    LAUNCH_TAKES_CONFIG,
    LEGACY_PACKAGE,
    NAME,
    SCHEDULERS_RESUME,
)

_CANNOT_RESUME = ("CosineAnnealingWarmupLR", "FlatAnnealing", "PolynomialWarmupLR", "MultiStepWarmupLR")
_STALE_WORDS = [
    *(f"{NAME}.{each}" for each in ("amp", "builder", "co", "engine", "gemini", "gl", "initialize", "nn")),
    *(f"{NAME}.{each}" for each in ("pipeline", "registry", "tensor", "trainer", "utils", "zero")),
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
            _upgrade(change, job, release)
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


def _upgrade(change: CodeChange, job: ColossalJob, release: str | None) -> None:
    project = change.project
    for call in job.initializers:
        if not project.flow.name(call.func).startswith(LEGACY):
            message = "under colossalai.legacy the engine clips wrongly, so it would train differently"
            change.block(call, "legacy-engine", message, "Run the codemod 'colossalai-gpc->colossalai'.")
    if not LAUNCH_TAKES_CONFIG.holds_in(release) and _has_old_gemini(project, job):
        release = GEMINI_PLACES_BY_DEVICE.until
    if release and not GEMINI_PLACES_STATICALLY.holds_in(release):
        wrappers.upgrade_wrappers(change, job)
        for call in job.calls("GeminiPlugin"):
            gemini.upgrade_plugin(change, call, release)
    # Without the legacy launch, get_dataloader and the like quietly act as if there were one rank.
    uses_gpc = any(needs_gpc(current(name)) for _, name in job.references)
    was_old = _drop_configs(change, job, uses_gpc)
    for call in job.calls("GeminiPlugin", "GeminiDDP") if was_old and release is None else ():
        if not gemini.is_current(call) and gemini.POLICY not in arguments(call):
            message = (
                f"read as {GEMINI_PLACES_STATICALLY.since} or later; before that, Gemini offloaded "
                "everything by default"
            )
            change.note(
                call, "assumed", message, f"If it ran on an earlier one, give {NAME}@RELEASE.", "warning"
            )
    contexts = job.calls("ColoInitContext")
    for call in contexts:
        if not project.flow.name(call.func).startswith(LEGACY):
            wrappers.drop_init_context(change, call)
    for node, name in job.references:
        if current(name) == GONE and parent(node) not in contexts:
            message = f"{name} is gone, or no longer does what it did"
            change.block(node, "removed-name", message, "Use a Booster plugin in its place.")

    def home(name: str) -> str:
        return (
            f"{LEGACY}.{name.rpartition('.')[2]}"
            if uses_gpc and was_old and is_launcher(name)
            else current(name)
        )

    for module in job.modules:
        for alias in module.aliases:
            if alias.name == "*" and current(imported_name(alias)) == GONE:
                change.block(alias, "removed-name", f"{imported_name(alias)} is gone", "Do without it.")
        move_imports(change, module, home)
    if change.planned or change.blocked or job.launches:
        move_pin(change, job.entries[0])


def _drop_configs(change: CodeChange, job: ColossalJob, uses_gpc: bool) -> bool:
    """Whether a launch had one. It stays where gpc is read, for the legacy launch to load."""
    old = [call for call in job.launches if not change.project.flow.name(call.func).startswith(LEGACY)]
    old = [call for call in old if config_argument(change.project, call) and not _is_fallback(call, job)]
    for call in () if uses_gpc else old:
        change.edit_call(call, drop=["config" if "config" in arguments(call) else 0])
    return bool(old)


def _is_fallback(call: ast.Call, job: ColossalJob) -> bool:
    """A script that launches both ways already chooses by release."""
    return any(
        not other.args and "config" not in arguments(other) for other in job.launches if other is not call
    )


def _has_old_gemini(project: Project, job: ColossalJob) -> bool:
    """Whether a spelling shows that the job is older than 0.3.2."""
    for _, name in job.references:
        is_wrapper = name.endswith(("GeminiDDP", "_wrapper", "GeminiAdamOptimizer"))
        if name.endswith(".ZeroOptimizer") or (is_wrapper and name.startswith(f"{NAME}.nn.")):
            return True
    for call in job.calls("GeminiPlugin", "GeminiDDP", "zero_model_wrapper"):
        values = (*call.args, *(each.value for each in call.keywords))
        tables = [node for value in values for node, _ in project.flow.origins(value) if is_table(node)]
        for table in () if gemini.is_current(call) else (call, *tables):
            given = arguments(table) if isinstance(table, ast.Call) else _entries(table)
            policy = project.flow.value(given[gemini.POLICY]) if gemini.POLICY in given else None
            if policy in ("cpu", "cuda", "const") or not set(given).isdisjoint(GEMINI_RENAMED_ARGUMENTS):
                return True
    return False


def _entries(table: ast.AST) -> dict[str, ast.expr]:
    assert isinstance(table, ast.Dict)
    return {str(constant(key)): value for key, value in zip(table.keys, table.values, strict=True)}
