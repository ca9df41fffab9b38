"""Moves a job from ColossalAI's Booster to DeepSpeed's engine."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.codemods.colossalai_to_deepspeed.job import BoostedProgram, booster_calls
from cfgx.codemods.colossalai_to_deepspeed.launcher import rewrite_launchers
from cfgx.codemods.colossalai_to_deepspeed.library import rewrite_library
from cfgx.codemods.colossalai_to_deepspeed.limits import check_limits
from cfgx.codemods.colossalai_to_deepspeed.plain import rewrite_if_plain
from cfgx.codemods.colossalai_to_deepspeed.plugins import check_plugins
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.trimming import goes_to_a_library


def migrate(project: Project) -> Iterator[CodeChange]:
    for module in project.mentioning("Booster"):
        if calls := booster_calls(project.flow, module):
            job = BoostedProgram(project, calls)
            with job.change.guarded():
                check_plugins(job)
                check_limits(job)
                rewrite_if_plain(job)
                rewrite_library(job)
                rewrite_launchers(job)
                job.change.trims_support = not goes_to_a_library(job.flow, job.objects())
            yield job.change
