"""What caps the GPUs that a launch can get: a container, a list of devices or hosts, another scheduler."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.editing.editor import Editor
from cfgx.editing.spans import line_of
from cfgx.editing.tracing import proposals
from cfgx.rescaling.allocation import launch_words
from cfgx.rescaling.shapes import NodeShape
from cfgx.syntax.shell import Word

VISIBLE = tuple(f"{maker}_VISIBLE_DEVICES" for maker in ("CUDA", "NVIDIA", "HIP", "ROCR", "ASCEND_RT"))
_HOSTS = ("-H", "-host", "--host", "-hosts", "--hosts")
_HOST_FILES = ("-hostfile", "--hostfile", "-machinefile", "--machinefile")
_SCHEDULER_LINE = re.compile(r"(?m)^#(PBS|BSUB|\$|PJM|COBALT)\s.*(gpu|node|select|\s-n\s).*")


def with_container_count(editor: Editor, new: NodeShape) -> tuple[Editor, list[Finding]]:
    """`docker run --gpus 4` grows with the ranks that run in it."""
    word, wanted = _container_gpus(editor), new.ranks_per_node or 0
    if word is None or not word.shown.isdecimal() or int(word.shown) >= wanted:
        return editor, []
    uses = [span for flag in editor.texts.flags("--gpus", word.position) for span in flag.values[:1]]

    def accepts(tried: Editor, _: object) -> bool:
        now = _container_gpus(tried)
        return now is not None and now.shown == str(wanted) and tried.reading.plan == editor.reading.plan

    if (found := editor.first(proposals(editor.texts, uses, word.shown, wanted), accepts)) is None:
        return editor, []
    message = f"the container now asks for {wanted} GPUs instead of {word.shown}"
    hint = f"Run it on a host that has {wanted}."
    return found, [Finding("manual-step", "warning", message, word.position, hint)]


def limits(editor: Editor, old: NodeShape, new: NodeShape) -> Iterator[Finding]:
    """Those that the edited job would exceed."""
    launch, wanted = editor.reading.job.chosen, new.ranks_per_node or 0
    assert launch is not None
    lists = {name: launch.environment.get(name) for name in VISIBLE} | {"--gpus": _container_gpus(editor)}
    for name, word in lists.items():
        count = _devices(name, word.shown) if word else None
        if word and count and (old.ranks_per_node or 0) <= count < wanted:
            message = f"{name} gives the job {count} GPUs on a node, and it now starts {wanted} ranks there"
            yield Finding("manual-step", "error", message, word.position, f"Make it give {wanted} GPUs.")
    if launch.launcher == "mpirun":
        yield from _slots(editor, new.world or 0)
    source = editor.reading.job.source
    if old != new and (line := _SCHEDULER_LINE.search(source.text)):
        message = f"cfgx does not edit #{line[1]} lines, and this one asks for the job's GPUs or nodes"
        position = Position(source.path, line_of(source.text, line.start()))
        yield Finding(
            "manual-step", "warning", message, position, f"Check that it requests {new.world} GPUs."
        )


def visible_devices(editor: Editor) -> int | None:
    """How many GPUs the launch's variables let it see, where they list them."""
    launch = editor.reading.job.chosen
    words = ((name, launch.environment.get(name)) for name in VISIBLE) if launch else ()
    return next(filter(None, (_devices(name, word.shown) for name, word in words if word)), None)


def _container_gpus(editor: Editor) -> Word | None:
    words = launch_words(editor)
    is_contained = any(word.shown.endswith(("docker", "podman")) for word in words)
    return _option(words, ("--gpus",)) if is_contained else None


def _option(words: list[Word], names: tuple[str, ...]) -> Word | None:
    for word, following in pairwise(words):
        name, equals, _ = word.prefix.partition("=")
        if name in names:
            return word.after(len(name) + 1) if equals else following
    return None


def _devices(name: str, value: str) -> int | None:
    if name == "--gpus" and (count := re.fullmatch(r"(?:count=)?(\d+)", value)):
        return int(count[1])
    listed = re.fullmatch(r'"?(?:device=)?((?:\d+|(?:GPU|MIG)-[\w-]+)(?:,[\w-]+)*)"?', value)
    return listed[1].count(",") + 1 if listed else None


def _slots(editor: Editor, world: int) -> Iterator[Finding]:
    words, job = launch_words(editor), editor.reading.job
    hosts, named = _option(words, _HOSTS), _option(words, _HOST_FILES)
    slots = re.findall(r":(\d+)(?:,|$)", hosts.shown) if hosts else []
    if named and (path := job.shell.locate(named)) and (source := job.files.read(path)):
        slots = re.findall(r"(?m)^[^#\n]*(?:\bslots=|:)(\d+)", source.text)
    total, word = sum(map(int, slots)), hosts or named
    if word and total < world:
        have = f"have {total} slots" if total else "may have too few slots"
        message = f"the hosts that mpirun is given {have}, and the job now needs {world}"
        yield Finding(
            "manual-step", "warning", message, word.position, f"List hosts that have {world} slots in total."
        )
