"""The launcher's rank counts: its options, their variables, and the #SBATCH lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.editing import shell_text
from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.editing.spans import Edit, Span, line_offsets, splice
from cfgx.editing.tracing import Proposal, proposals, sources
from cfgx.schemas.plan import Plan

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

USUAL_NODE = 8
_OPTIONS = {
    "ranks_per_node": (
        *("--nproc_per_node", "--nproc", "--num_gpus", "--num_accelerators"),
        *("--ntasks-per-node", "-npernode", "--npernode", "-ppn", "-N"),
    ),
    "nodes": ("--nnodes", "--nnode", "--num_nodes", "--num_machines", "--nodes", "-N"),
    "world": ("--num_processes", "-np", "--np", "--ntasks", "-n"),
}
_VARIABLES = {"ranks_per_node": ("PET_NPROC_PER_NODE", "NPROC_PER_NODE"), "nodes": ("PET_NNODES", "NNODES")}
_ADDED = {
    "torch": {"nodes": "--nnodes", "ranks_per_node": "--nproc_per_node"},
    "deepspeed": {"nodes": "--num_nodes"},
    "colossalai": {"nodes": "--num_nodes"},
    "accelerate": {"nodes": "--num_machines"},
}
_DEVICES = re.compile(r"(?<![\w.,${-])\d+(?:,\d+)*(?![\w.,}-])")
_FIXED = ("parallel.tensor", "parallel.pipeline", "parallel.context", "batch.micro", "model.")


class Shape(NamedTuple):
    """None where it is not known."""

    ranks_per_node: int | None
    nodes: int | None
    world: int | None


def shape_of(launch: Launch | None) -> Shape:
    counts = (getattr(launch, name, None) for name in Shape._fields)
    return Shape(*(count if isinstance(count, int) else None for count in counts))


def reshaped(old: Shape, world: int) -> Shape:
    """Nodes keep their size. A job on part of one node may grow within it."""
    if old.ranks_per_node is None:
        return Shape(None, None, world)
    room = old.ranks_per_node
    if old.nodes == 1 and (world <= USUAL_NODE or world % room or room == 1):
        room = max(room, USUAL_NODE)
    each = max(size for size in range(1, min(room, world) + 1) if world % size == 0)
    return Shape(each, world // each, world)


def shape_for(plan: Plan, world: int) -> Shape:
    each, old = plan.parallel.ranks_per_node, plan.parallel.world
    return reshaped(Shape(each, old // each if old and each else None, old), world)


def set_ranks(editor: Editor, world: int) -> tuple[Editor, Shape, list[Finding]]:
    """The job on `world` ranks, their shape, and what is left for the user to do."""
    reading = editor.reading
    launch, stated = reading.job.chosen, shape_of(reading.job.chosen)
    was = reading.plan.parallel.world
    given = {
        name: value for name, value in editor.request["given"].items() if not name.startswith("parallel.w")
    }
    if launch is None or stated.world not in (None, was):
        return _without_launcher(editor.having(world_size=None, given=given), world)
    old = _completed(stated, was)
    new = reshaped(old, world) if world != was else old
    try:
        edited = _edit_counts(_edit_directives(editor, launch, old, new), stated, new)
    except CannotEdit:
        edited = editor
    now = shape_of(edited.reading.job.chosen)
    is_said = now.world == world and editor.request["world_size"] is None
    edited = edited.having(
        world_size=None if is_said else world, given=given | _given_changes(editor, edited)
    )
    return edited, new, list(_steps(launch, old, new, now))


def _given_changes(before: Editor, after: Editor) -> dict[str, str]:
    return dict(after.request["given"].items() - before.request["given"].items())


def _completed(stated: Shape, world: int | None) -> Shape:
    each, nodes, _ = stated
    if world and each and not nodes and world % each == 0:
        nodes = world // each
    elif world and nodes and not each and world % nodes == 0:
        each = world // nodes
    return Shape(each, nodes, world)


def _without_launcher(editor: Editor, world: int) -> tuple[Editor, Shape, list[Finding]]:
    """A setup module states the counts that it is to be launched with."""
    reading = editor.reading
    shape = Shape(None, None, world)
    if reading.job.chosen is None:
        shape = shape_for(reading.plan, world)
        for key, count in (("parallel.world", world), ("parallel.ranks_per_node", shape.ranks_per_node)):
            origin = reading.origins.get(key)
            if origin and origin.kind == "stated" and origin.setting:
                editor = editor.set(origin.setting, count)
    return editor.having(world_size=world), shape, [_launch_with(shape, Position(reading.path))]


def _launch_with(shape: Shape, position: Position) -> Finding:
    nodes = f", as {shape.nodes} x {shape.ranks_per_node} on each node" if shape.nodes else ""
    message = "the number of ranks is set outside these files"
    return Finding("launch-with", "info", message, position, f"Launch the job on {shape.world} ranks{nodes}.")


def _steps(launch: Launch, old: Shape, new: Shape, now: Shape) -> Iterator[Finding]:
    if now.world != new.world:
        found = _launch_with(new, launch.world_position)
        if now.world is not None:
            message = f"the launcher still starts {now.world} ranks, as its count has no safe edit"
            found = Finding("manual-step", "warning", message, found.position, found.hint)
        yield found
    if old.nodes == 1 and (new.nodes or 1) > 1 and launch.launcher != "srun":
        hint = "Name the hosts to the launcher."
        if launch.launcher.startswith(("torch", "accelerate")):
            hint = "Start it on each node, with that node's rank and the first node's address."
            hint += " Remove --standalone." * ("standalone" in launch.options)
        yield Finding("manual-step", "warning", f"the job now takes {new.nodes} nodes", launch.position, hint)
    elif old.nodes != new.nodes and {"hostfile", "H", "host", "hosts"} & launch.options.keys():
        hint = f"See that it lists {new.nodes}."
        yield Finding("manual-step", "warning", "the number of hosts changes", launch.position, hint)
    if (new.ranks_per_node or 0) > (old.ranks_per_node or 0):
        message = f"each node is taken to have at least {new.ranks_per_node} GPUs"
        yield Finding("assumed", "info", message, launch.position)


def _edit_directives(editor: Editor, launch: Launch, old: Shape, new: Shape) -> Editor:
    """Slurm runs one task for each rank, or one launcher on each node."""
    by_rank = launch.launcher in ("srun", "mpirun")
    meanings = {
        "nodes": ["nodes"],
        "ntasks": ["world"] if by_rank else ["nodes", "world"],
        "ntasks-per-node": ["ranks_per_node"] if by_rank or old.ranks_per_node != 1 else [],
        "gpus": ["world"],
        "gpus-per-node": ["ranks_per_node"],
        "gres": ["ranks_per_node"],
        "gpus-per-task": [] if by_rank else ["ranks_per_node"],
    }
    edits = []
    for name, directive in editor.reading.job.shell.sbatch.items():
        text = editor.texts.text.get(directive.position.path, "")
        for field in meanings.get(name, ()) if text else ():
            before, after = getattr(old, field), getattr(new, field)
            value = re.sub(rf"(?<![\w.]){before}(?![\w.:])", str(after), directive.value)
            start, end = line_offsets(text)[directive.position.line - 1 :][:2]
            option = (
                rf"(?:--[\w-]*{name.rpartition('-')[2]}[= ]|\s-[NnG]=?)[ \"']*({re.escape(directive.value)})"
            )
            found = re.compile(option).search(text, start, end)
            if found and after and re.search(rf"\b{before}\b", directive.value):
                edits.append(Edit(directive.position.path, *found.span(1), value))
                break
    paths = {edit.path for edit in edits}
    return editor.having({p: splice(editor.texts.text[p], (e for e in edits if e.path == p)) for p in paths})


def _edit_counts(editor: Editor, stated: Shape, new: Shape) -> Editor:
    """A count that has no place of its own may follow from the others, so only the outcome is judged."""
    settled: list[str] = []
    for field in Shape._fields[:: -1 if _counts_all(editor) else 1]:
        if getattr(stated, field) and getattr(new, field):
            editor = _edit_count(editor, field, new, settled) or editor
            if getattr(shape_of(editor.reading.job.chosen), field) == getattr(new, field):
                settled.append(field)
    if stated.world and shape_of(editor.reading.job.chosen).world != new.world:
        raise CannotEdit("the launcher's count has no safe edit")
    return editor


def _counts_all(editor: Editor) -> bool:
    launch = editor.reading.job.chosen
    return launch is not None and launch.launcher in ("accelerate", "mpirun")


def _edit_count(editor: Editor, field: str, new: Shape, settled: list[str]) -> Editor | None:
    launch, wanted = editor.reading.job.chosen, getattr(new, field)
    now = getattr(shape_of(launch), field)
    if launch is None or now == wanted:
        return editor

    def accepts(tried: Editor, proposal: Proposal) -> bool:
        shape = shape_of(tried.reading.job.chosen)
        fixed = (n for n, each in editor.stated.items() if any(key.startswith(_FIXED) for key in each.keys))
        kept = all(
            name in tried.stated and tried.stated[name].value == editor.stated[name].value for name in fixed
        )
        reached = all(getattr(shape, name) == getattr(new, name) for name in (*settled, field))
        return reached and (kept or proposal.is_source)

    found = editor.first(_proposals(editor, launch, field, now, wanted), accepts)
    if field == "ranks_per_node" and now:
        # The launcher's option may be right, and the ranks still lack devices.
        found = found and _widened(found, wanted)
    return found


def _proposals(
    editor: Editor, launch: Launch, field: str, now: int | None, wanted: int
) -> Iterator[Proposal]:
    texts = editor.texts
    flags = [flag for name in _OPTIONS[field] for flag in texts.flags(name, launch.world_position)[:3]]
    uses = [span for flag in flags for span in flag.values[:1]]
    uses += [entry.value for name in _OPTIONS[field][:4] for _, entry in texts.entries(name)]
    uses += [span for name in _VARIABLES.get(field, ()) for span in _assigned(editor, name)]
    if field == "ranks_per_node" and now:
        yield from _device_lists(editor, now, wanted)
    yield from proposals(texts, uses, now, wanted)
    family = next((name for name in _ADDED if launch.launcher.startswith(name)), "")
    if isinstance(launch.world, int) and (name := _ADDED.get(family, {}).get(field)):
        command = rf"(?<![\w./-]){re.escape(launch.launcher)}(?: +(?:run|launch))?(?=\s|\\)"
        for path in texts.paths("shell"):
            for match in shell_text.in_code(texts.text[path], command):
                yield Proposal([Edit(path, match.end(), match.end(), f" {name} {wanted}")])


def _assigned(editor: Editor, variable: str) -> list[Span]:
    texts = editor.texts
    return [
        s for path in texts.paths("shell") for s in shell_text.definitions(path, texts.text[path], variable)
    ]


def _device_lists(editor: Editor, now: int, wanted: int) -> Iterator[Proposal]:
    """`0,1,2,3`, cut short or continued with the lowest numbers that it lacks."""
    texts = editor.texts
    uses = [s for name in ("--include", "-i", "--gpus") for f in texts.flags(name) for s in f.values[:1]]
    for source in sources(texts, [*uses, *_assigned(editor, "CUDA_VISIBLE_DEVICES")]):
        edits = []
        for match in _DEVICES.finditer(texts.of(source.span)):
            devices = match[0].split(",")
            spare = (str(number) for number in range(wanted) if str(number) not in devices)
            if len(devices) == now:
                start, listed = (
                    source.span.start + match.start(),
                    sorted([*devices, *spare][:wanted], key=int),
                )
                edits.append(Edit(source.span.path, start, start + len(match[0]), ",".join(listed)))
        yield Proposal(edits, None, True)


def _widened(editor: Editor, wanted: int) -> Editor:
    def visible(tried: Editor) -> int | None:
        launch = tried.reading.job.chosen
        word = launch.environment.get("CUDA_VISIBLE_DEVICES") if launch else None
        return len(word.value.split(",")) if word and isinstance(word.value, str) and word.value else None

    count = visible(editor)
    if count is None or count >= wanted:
        return editor
    return editor.first(_device_lists(editor, count, wanted), lambda e, _: visible(e) == wanted) or editor
