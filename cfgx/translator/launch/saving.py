"""Where the source saves, and the paths in there that the written job must not write to."""

from __future__ import annotations

import os
import re

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.text import to_word
from cfgx.translator.launch.source import Option, SourceScript
from cfgx.translator.output import Output

MOVED = "it was inside the source's checkpoint folder, which is not modified"
_SAVES = lazy_pattern(r"save|(?:save|output|out|ckpt|checkpoint)s?_(?:dir|path|folder)")
_WRITES = lazy_pattern(
    r"cache|log|save|output|result|profil|snapshot|dump|trace|record|tensorboard|wandb|persistent"
    r"|exps_dir|cluster_path|tracker"
)
_READS = lazy_pattern(r"load(?!er)|resume|pretrained")


def saving_option(output: Output, source: SourceScript) -> Option | None:
    """The flag that names the folder. That of a program's own parser is known by its name."""
    origin = output.reading.origins.get("checkpoint.folder")
    option = source.option(origin.setting) if origin and origin.setting else None
    return option or next((each for each in source.options if _SAVES.fullmatch(each.name)), None)


def within_checkpoints(output: Output, source: SourceScript | None, path: str) -> str | None:
    """The rest of a path, as the source spells it, that lies in one of its checkpoint folders."""
    folders = [output.plan.checkpoint.folder, output.plan.checkpoint.load]
    if source and (option := saving_option(output, source)):
        folders += [to_word(field, source.launch.position).shown for field in option.values[:1]]
    start = os.path.abspath(output.reading.job.folder)
    for folder in filter(None, folders):
        inner, outer = (os.path.normpath(os.path.join(start, each)) for each in (path, folder))
        if outer != start and f"{inner}/".startswith(f"{outer}/"):
            return inner[len(outer) + 1 :]
    return None


def moved_path(output: Output, source: SourceScript | None, name: str, path: str) -> str | None:
    """The place in OUTPUT_DIR for the setting `name`, if a run would write into the source's checkpoints."""
    if not _WRITES.search(name) or _READS.search(name):
        return None
    rest = within_checkpoints(output, source, path)
    if rest is None:
        return None
    # Megatron makes no folder for this file.
    return re.sub(r"[${}]", "", os.path.basename(rest) if "snapshot" in name else rest)
