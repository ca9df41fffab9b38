"""The launcher's rank counts: its options, and the variables that they come from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.base.edits import TextEdit
from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.editing import shell_text
from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.editing.spans import Span
from cfgx.editing.tracing import Proposal, proposals, sources
from cfgx.memory.hardware import USUAL_NODE, Hardware
from cfgx.rescaling.allocation import edit_copies, edit_directives, is_scheduled
from cfgx.rescaling.front_ends import (
    BY_ACCELERATE,
    added_counts,
    front_end_name,
    spare_devices,
    with_count_of_its_file,
    with_torchrun_forced,
)
from cfgx.rescaling.limits import VISIBLE, limits, with_container_count
from cfgx.rescaling.shapes import NodeShape, largest_node, reshaped, shape_for, shape_of
from cfgx.rescaling.written_launch import with_launch_beside, with_node_guard
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.reading import Reading

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_OPTIONS = {
    "ranks_per_node": (
        "--nproc_per_node",
        "--nproc",
        "--num_gpus",
        "--num_accelerators",
        "--ntasks-per-node",
        "-npernode",
        "--npernode",
        "-ppn",
        "-N",
    ),
    "nodes": ("--nnodes", "--nnode", "--num_nodes", "--num_machines", "--nodes", "-N"),
    "world": ("--num_processes", "-np", "--np", "--ntasks", "-n"),
}
_VARIABLES = {"ranks_per_node": ("PET_NPROC_PER_NODE", "NPROC_PER_NODE"), "nodes": ("PET_NNODES", "NNODES")}
_ADDED = {
    "torch": {"nodes": "--nnodes", "ranks_per_node": "--nproc_per_node"},
    "deepspeed": {"nodes": "--num_nodes", "ranks_per_node": "--num_gpus"},
    "colossalai": {"nodes": "--num_nodes"},
    "accelerate": {"nodes": "--num_machines"},
}
_DEVICES = re.compile(r"(?<![\w.,${-])\d+(?:,\d+)*(?![\w.,}-])|(?<=:[-=])\d+(?:,\d+)*(?=\})")
_FILTERS = {"include", "exclude", "i", "e"}
"""DeepSpeed refuses a count beside one of these."""
_FIXED = ("parallel.tensor", "parallel.pipeline", "parallel.context", "batch.micro", "model.")


def set_ranks(editor: Editor, world: int, hardware: Hardware) -> tuple[Editor, NodeShape, list[Finding]]:
    """The job on `world` ranks, their shape, and what is left for the user to do."""
    reading = editor.reading
    launch, stated = reading.job.chosen, shape_of(reading)
    was = reading.plan.parallel.world
    given = {
        name: value for name, value in editor.request["given"].items() if not name.startswith("parallel.w")
    }
    if launch is None:
        shape = shape_for(reading.plan, world, hardware)
        launched = with_launch_beside(editor, world, hardware)
        edited = _without_launcher(launched.having(world_size=None, given=given), shape)
        return edited, shape, [_launch_with(shape, Position(reading.path))] if launched is editor else []
    if stated.world not in (None, was):
        shape = NodeShape(None, None, world)
        message = (
            f"the launcher's {stated.world} ranks are not changed, because you gave {was} as the job's "
            "world size"
        )
        hint = _launch_with(shape, launch.position).hint
        found = Finding("manual-step", "warning", message, launch.world_position, hint)
        return editor.having(world_size=world, given=given), shape, [found]
    old = _completed(stated, was)
    new = reshaped(old, world, largest_node(reading.plan, hardware)) if world != was else old
    try:
        allocated = edit_directives(with_node_guard(editor, old, new), launch, old, new)
        edited = _edit_counts(allocated, stated, new)
        edited, stale = edit_copies(editor, edited, old, new)
    except CannotEdit:
        edited, stale = editor, []
    edited, asked = with_container_count(edited, new)
    now = shape_of(edited.reading)
    if was and not now.world and editor.request["world_size"] is None and _is_in_file(reading):
        edited = with_count_of_its_file(edited, world)
        now = now._replace(world=edited.reading.plan.parallel.world)
    edited = with_torchrun_forced(edited)
    is_said = now.world == world and editor.request["world_size"] is None
    edited = edited.having(
        world_size=None if is_said else world, given=given | _given_changes(editor, edited)
    )
    left = [*_steps(launch, old, new, now), *_hosts(edited, old, new), *limits(edited, old, new)]
    return edited, new, [*stale, *asked, *left, *spare_devices(editor, edited, old, new)]


def _is_in_file(reading: Reading) -> bool:
    return (
        getattr(reading.dialect_job, "front_end", None) is not None
        and reading.origins["parallel.world"].kind != "given"
    )


def _given_changes(before: Editor, after: Editor) -> dict[str, str]:
    return dict(after.request["given"].items() - before.request["given"].items())


def _completed(stated: NodeShape, world: int | None) -> NodeShape:
    each, nodes, _ = stated
    if world and each and not nodes and world % each == 0:
        nodes = world // each
    elif world and nodes and not each and world % nodes == 0:
        # A launcher that names no host and starts more than a node's ranks has a host file of its own.
        each, nodes = (None, None) if nodes == 1 and world > USUAL_NODE else (world // nodes, nodes)
    return NodeShape(each, nodes, world)


def _without_launcher(editor: Editor, shape: NodeShape) -> Editor:
    """A setup module states the counts that it is to be launched with."""
    counts: dict[PlanKey, int | None] = {
        "parallel.world": shape.world,
        "parallel.ranks_per_node": shape.ranks_per_node,
    }
    for key, count in counts.items():
        origin = editor.reading.origins.get(key)
        if origin and origin.kind == "stated" and origin.setting:
            editor = editor.set(origin.setting, count)
    return editor.having(world_size=shape.world)


def _launch_with(shape: NodeShape, position: Position) -> Finding:
    nodes = f", as {shape.nodes} x {shape.ranks_per_node} on each node" if shape.nodes else ""
    message = "the number of GPUs is set outside these files"
    return Finding("launch-with", "info", message, position, f"Launch the job on {shape.world} GPUs{nodes}.")


def _steps(launch: Launch, old: NodeShape, new: NodeShape, now: NodeShape) -> Iterator[Finding]:
    if now.world != new.world:
        found = _launch_with(new, launch.world_position)
        if now.world is not None:
            message = (
                f"the launcher still starts {now.world} ranks, because cfgx cannot edit that number safely"
            )
            found = Finding("manual-step", "error", message, found.position, found.hint)
        yield found
    before, after = old.ranks_per_node or 0, new.ranks_per_node or 0
    if after > before:
        yield Finding(
            "assumed", "info", f"cfgx assumes that each node has at least {after} GPUs", launch.position
        )
    elif after < before and (new.nodes or 1) > 1:
        message = (
            f"{new.world} GPUs do not fill whole nodes of {before}, so the job uses {new.nodes} x {after}"
        )
        yield Finding(
            "idle-gpus",
            "warning",
            message,
            launch.position,
            f"Use a multiple of {before} to leave no GPU idle.",
        )


def _hosts(editor: Editor, old: NodeShape, new: NodeShape) -> Iterator[Finding]:
    """Which machines the job runs on is the user's to say."""
    launch = editor.reading.job.chosen
    if (
        launch is None
        or None in (old.nodes, new.nodes)
        or old.nodes == new.nodes
        or launch.launcher == "srun"
    ):
        return
    if launch.launcher.startswith(("torch", "accelerate")) or front_end_name(launch):
        hint = "Start it once on each node, with that node's rank and the first node's address."
        if "standalone" in launch.options:
            hint += " Remove --standalone."
        if new.nodes == 1:
            hint = "Start it on one node only, as node 0."
        if old.nodes != 1 and is_scheduled(editor):
            return
    elif (new.nodes or 1) > (old.nodes or 1):
        hint = f"Give the launcher {new.nodes} hosts. With fewer, it may silently start fewer ranks."
    elif shape_of(editor.reading).world is None:
        hint = f"Give the launcher exactly {new.nodes}."
    else:
        return
    nodes = "1 node" if new.nodes == 1 else f"{new.nodes} nodes"
    message = f"the job now needs {nodes} instead of {old.nodes}"
    yield Finding("manual-step", "warning", message, launch.position, hint)


def _edit_counts(editor: Editor, stated: NodeShape, new: NodeShape) -> Editor:
    """A count that has no place of its own may follow from the others, so only the outcome is judged."""
    settled: list[str] = []
    for field in NodeShape._fields[:: -1 if _counts_all(editor) else 1]:
        if getattr(stated, field) and getattr(new, field):
            editor = _edit_count(editor, field, new, settled) or editor
            if getattr(shape_of(editor.reading), field) == getattr(new, field):
                settled.append(field)
    if stated.world and shape_of(editor.reading).world != new.world:
        raise CannotEdit("cfgx cannot safely edit the launcher's number of GPUs")
    return editor


def _counts_all(editor: Editor) -> bool:
    launch = editor.reading.job.chosen
    return launch is not None and launch.launcher in ("accelerate", "mpirun", *BY_ACCELERATE)


def _edit_count(editor: Editor, field: str, new: NodeShape, settled: list[str]) -> Editor | None:
    launch, wanted = editor.reading.job.chosen, getattr(new, field)
    now = getattr(shape_of(editor.reading), field)
    if launch is None or now == wanted:
        return editor

    def accepts(tried: Editor, proposal: Proposal) -> bool:
        shape = shape_of(tried.reading)
        fixed = (n for n, each in editor.stated.items() if any(key.startswith(_FIXED) for key in each.keys))
        kept = all(
            name in tried.stated and tried.stated[name].value == editor.stated[name].value for name in fixed
        )
        reached = all(getattr(shape, name) == getattr(new, name) for name in (*settled, field))
        return reached and (kept or proposal.is_source)

    found = editor.first(_proposals(editor, launch, field, now, wanted), accepts)
    if field == "ranks_per_node" and now:
        # The launcher's option may be right, and the ranks still lack devices.
        found = found and _with_devices(found, now, wanted)
    return found


def _proposals(
    editor: Editor, launch: Launch, field: str, now: int | None, wanted: int
) -> Iterator[Proposal]:
    texts = editor.texts
    flags = [flag for name in _OPTIONS[field] for flag in texts.flags(name, launch.world_position)[:3]]
    uses = [span for flag in flags for span in flag.values[:1]]
    uses += [entry.value for name in _OPTIONS[field][:4] for _, entry in texts.entries(name)]
    uses += [span for name in _VARIABLES.get(field, ()) for span in _assigned(editor, name)]
    uses += [entry.value for name in _VARIABLES.get(field, ()) for _, entry in texts.entries(name)]
    if field == "ranks_per_node" and now:
        yield from _device_lists(editor, now, wanted)
    yield from proposals(texts, uses, now, wanted)
    yield from added_counts(editor, field, wanted)
    family = next((name for name in _ADDED if launch.launcher.startswith(name)), "")
    if launch.options.keys() & _FILTERS:
        yield from _host_lists(editor, wanted) if field == "nodes" else ()
    elif launch.launcher == "python" and DIALECTS[editor.reading.dialect].on_torch:
        yield from _launchers(editor, wanted) if field == "ranks_per_node" else ()
    elif isinstance(launch.world, int) and (name := _ADDED.get(family, {}).get(field)):
        command = rf"(?<![\w./-]){re.escape(launch.launcher)}(?: +(?:run|launch))?(?=\s|\\)"
        for path in texts.paths("shell"):
            for match in shell_text.in_code(texts.text[path], command):
                yield Proposal([TextEdit(path, match.end(), match.end(), f" {name} {wanted}")])


def _launchers(editor: Editor, ranks: int) -> Iterator[Proposal]:
    """torchrun in the place of a plain python."""
    for path in editor.texts.paths("shell"):
        for match in shell_text.in_code(
            editor.texts.text[path], r"(?<![\w./$-])python[\d.]*( +-u)?(?=\s|\\)"
        ):
            new = "torchrun" if match[0] == "python" else f"{match[0]} -m torch.distributed.run"
            yield Proposal([TextEdit(path, *match.span(), f"{new} --nproc_per_node {ranks}")])


def _host_lists(editor: Editor, wanted: int) -> Iterator[Proposal]:
    """`a:0,1@b:0,1`, cut short."""
    texts = editor.texts
    uses = [span for name in ("--include", "-i") for flag in texts.flags(name) for span in flag.values[:1]]
    for span in (source.span for source in sources(texts, uses)):
        if match := re.search(rf"(?:@[^@\s\"']+){{{wanted - 1}}}((?:@[^@\s\"']+)+)", texts.of(span)):
            yield Proposal([TextEdit(span.path, span.start + match.start(1), span.start + match.end(1), "")])


def _assigned(editor: Editor, variable: str) -> list[Span]:
    texts = editor.texts
    return [
        s for path in texts.paths("shell") for s in shell_text.definitions(path, texts.text[path], variable)
    ]


def _device_lists(editor: Editor, now: int, wanted: int) -> Iterator[Proposal]:
    """`0,1,2,3`, cut short or continued with the lowest numbers that it lacks."""
    texts = editor.texts
    uses = [s for name in ("--include", "-i", "--gpus") for f in texts.flags(name) for s in f.values[:1]]
    for source in sources(texts, [*uses, *(span for name in VISIBLE for span in _assigned(editor, name))]):
        edits = []
        for match in _DEVICES.finditer(texts.of(source.span)):
            devices = match[0].split(",")
            spare = (str(number) for number in range(wanted) if str(number) not in devices)
            if len(devices) == now:
                start, listed = (
                    source.span.start + match.start(),
                    sorted([*devices, *spare][:wanted], key=int),
                )
                edits.append(TextEdit(source.span.path, start, start + len(match[0]), ",".join(listed)))
        yield Proposal(edits, None, True)


def _with_devices(editor: Editor, old: int, new: int) -> Editor:
    """Other launchers leave spare GPUs idle, but ms-swift shares all that it sees among its ranks."""

    def visible(tried: Editor) -> int | None:
        launch = tried.reading.job.chosen
        word = launch.environment.get("CUDA_VISIBLE_DEVICES") if launch else None
        return len(word.value.split(",")) if word and isinstance(word.value, str) and word.value else None

    count, wanted = visible(editor), new
    if count and count % old == 0 and front_end_name(editor.reading.job.chosen) == "ms_swift":
        wanted = count // old * new
    elif count is None or count >= wanted:
        return editor
    return editor.first(_device_lists(editor, count, wanted), lambda e, _: visible(e) == wanted) or editor
