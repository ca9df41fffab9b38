"""megatron->colossalai: a script's own loop is rewritten, and each launch of pretrain() is ported."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.constructions import rewrite_constructions
from cfgx.codemods.megatron.loops import rewrite_loops
from cfgx.codemods.megatron.train_scripts import write_train_scripts


def migrate(project: Project) -> Iterator[CodeChange]:
    yield from rewrite_constructions(project)
    yield from rewrite_loops(project, "colossalai")
    yield from write_train_scripts(project, "colossalai")
