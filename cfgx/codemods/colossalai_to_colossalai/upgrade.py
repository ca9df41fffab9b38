"""Moves one job to the current release."""

from __future__ import annotations

import ast

from cfgx.codemods.colossalai_to_colossalai import gemini, legacy, wrappers
from cfgx.codemods.colossalai_to_colossalai.imports import SUPPORT, has_fallback, move_imports
from cfgx.codemods.colossalai_to_colossalai.jobs import (
    ColossalJob,
    config_argument,
    is_launcher,
    is_table,
    move_pin,
)
from cfgx.codemods.colossalai_to_colossalai.names import GONE, LEGACY, current, needs_gpc
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import imported_name
from cfgx.codemods.engine.nodes import arguments, constant, parent
from cfgx.codemods.engine.project import Project
from cfgx.frameworks.colossalai import (
    GEMINI_PLACES_BY_DEVICE,
    GEMINI_PLACES_STATICALLY,
    GEMINI_RENAMED_ARGUMENTS,
    LAUNCH_TAKES_CONFIG,
    NAME,
)


def upgrade(change: CodeChange, job: ColossalJob, release: str | None) -> None:
    """`release` is the one that the job runs on, if that is known."""
    project = change.project
    if not LAUNCH_TAKES_CONFIG.holds_in(release) and _has_old_gemini(project, job):
        release = GEMINI_PLACES_BY_DEVICE.until
    if release and not GEMINI_PLACES_STATICALLY.holds_in(release):
        wrappers.upgrade_wrappers(change, job)
        for call in job.calls("GeminiPlugin"):
            gemini.upgrade_plugin(change, call, release)
    # Without the legacy launch, get_dataloader and the like quietly act as if there were one rank.
    uses_gpc = any(needs_gpc(_home(name)) for _, name in job.references)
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
    old_engines = [call for call in job.initializers if not project.flow.name(call.func).startswith(LEGACY)]
    if old_engines and not any(config_argument(project, call) for call in job.launches):
        message = "no launch with a config leads to this engine"
        hint = "Launch with its config, or give a PATH that holds the whole job."
        change.block(old_engines[0], "legacy-engine", message, hint)
    elif old_engines or (uses_gpc and was_old):
        legacy.keep_on_legacy(change, job)
    _block_removed(change, job, contexts)

    def home(name: str) -> str:
        return (
            f"{LEGACY}.{name.rpartition('.')[2]}"
            if uses_gpc and was_old and is_launcher(name)
            else _home(name)
        )

    for module in job.modules:
        move_imports(change, module, home)
    if change.planned or change.blocked or job.launches:
        move_pin(change, job.entries[0])


def _home(name: str) -> str:
    """The legacy package's parser refuses the `--local-rank` that torch 2's launcher passes."""
    new = current(name)
    return f"{SUPPORT}.get_default_parser" if new != name and new.endswith(".get_default_parser") else new


def _block_removed(change: CodeChange, job: ColossalJob, contexts: list[ast.Call]) -> None:
    """One TODO in each file, for all of its names."""
    for module in job.modules:
        used: list[tuple[ast.AST, str]] = [(a, imported_name(a)) for a in module.aliases if a.name == "*"]
        used += [
            (node, name)
            for node, name in change.project.flow.references(module, NAME)
            if parent(node) not in contexts and not has_fallback(node)
        ]
        if gone := [(at, name) for at, name in used if current(name) == GONE]:
            names = sorted({name for _, name in gone})
            listed = ", ".join(name for name in names if name.rpartition(".")[0] not in names)
            message = f"today's {NAME} has nothing that does the work of {listed}"
            change.block(gone[0][0], "removed-name", message, "Use a Booster plugin in its place.")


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
