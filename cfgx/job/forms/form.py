"""What is taken out of a manifest or a log."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.files import Source
from cfgx.base.findings import Finding
from cfgx.base.values import Table, Unknown

if TYPE_CHECKING:
    from cfgx.job.job import Kind


class Form(NamedTuple):
    """A job as the script or config that the readers know. Its positions are those of the user's file."""

    title: str
    source: Source
    kind: Kind
    findings: tuple[Finding, ...] = ()
    logged: Table | None = None
    """The attributes of Megatron's `args`, as they were printed."""
    unseen: Unknown | None = None
    """Stands for each argument that an incomplete log leaves out."""

    def leaves_out(self, name: str) -> bool:
        return self.unseen is not None and name not in (self.logged or ())


def speaks_of_training(text: str) -> bool:
    launchers = r"torchrun|torch\.distributed|deepspeed|accelerate launch|colossalai|llamafactory|axolotl"
    return bool(re.search(rf"{launchers}|train|finetune|\bsft\b", text))
