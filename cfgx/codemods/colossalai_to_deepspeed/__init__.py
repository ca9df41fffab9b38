"""Moves a job from ColossalAI's Booster to DeepSpeed's engine."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.codemods.colossalai_to_deepspeed.configs import rewrite_plugins
from cfgx.codemods.colossalai_to_deepspeed.initializing import rewrite_boosts
from cfgx.codemods.colossalai_to_deepspeed.job import BoostedProgram, booster_calls
from cfgx.codemods.colossalai_to_deepspeed.launcher import rewrite_launchers
from cfgx.codemods.colossalai_to_deepspeed.library import rewrite_library
from cfgx.codemods.colossalai_to_deepspeed.members import rewrite_members
from cfgx.codemods.colossalai_to_deepspeed.pruning import prune_pipeline
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project


def migrate(project: Project) -> Iterator[CodeChange]:
    found = (booster_calls(project.flow, module) for module in project.mentioning("colossalai", "Booster"))
    jobs = [BoostedProgram(project, calls) for calls in found if calls]
    for job in jobs:
        prune_pipeline(job)
        rewrite_plugins(job)
        rewrite_boosts(job)
        rewrite_members(job)
        rewrite_library(job, {path for other in jobs if other is not job for path in other.paths})
        rewrite_launchers(job)
        yield job.change
