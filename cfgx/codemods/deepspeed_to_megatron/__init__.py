"""deepspeed->megatron: each job gets a launch script and an entry point for pretrain()."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.entry_points import write_entry_points


def migrate(project: Project) -> Iterator[CodeChange]:
    return write_entry_points(project, "deepspeed")
