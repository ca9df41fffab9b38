"""One checkpoint into another format: open, fit, plan, write, read back, rename."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, get_args

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

from . import proving
from .copying import frames_match, write_share
from .errors import unsupported
from .fitting import fit
from .formats import FORMATS, writer
from .messages import Conversion, Request
from .notes import is_converted, with_note_pieces
from .opening import open_checkpoint
from .pieces import Piece
from .ranks import Ranks, joined
from .state import JobFacts, LazyTensor, Omission, RunState, Slot
from .storage import checksums
from .storage.files import reading
from .workspace import Workspace, writing

_ORDER = (*get_args(Slot), "buffer")
_DATA_FILES = (".pt", ".pth", ".bin", ".distcp", ".metadata", ".safetensors", ".json")


class ConversionPlan(NamedTuple):
    state: RunState
    """Fitted to the target job."""
    copies: Mapping[str, LazyTensor]
    pieces: list[Piece]
    omissions: list[Omission]
    stamps: dict[str, tuple[int, int]]
    """The size and time of each of the source's files."""
    is_done: bool
    """Whether the output seems to be this very conversion. Its tensors have yet to be compared."""

    @property
    def bytes(self) -> int:
        return sum(piece.size for piece in self.pieces)


class _Proof(NamedTuple):
    format: str
    compared: dict[str, int]
    masters: int
    roundings: list[Omission]


def convert_checkpoint(
    source: str | Path,
    target: str,
    output: str | Path,
    source_job: JobFacts | None = None,
    target_job: JobFacts | None = None,
    weights_only: bool = False,
) -> Conversion:
    jobs = source_job or JobFacts(), target_job or JobFacts()
    return convert(Request(str(source), target, str(output), *jobs, weights_only))


def plan_conversion(request: Request) -> ConversionPlan:
    """Refuses all that can be refused without reading a tensor. It writes nothing, and needs no torch."""
    source, workspace = Path(request.source), Workspace(Path(request.output))
    if request.target not in FORMATS:
        hint = f"The formats are {', '.join(FORMATS)}."
        raise unsupported(request.output, f"cannot write a checkpoint for {request.target}", hint)
    opened = open_checkpoint(source, request.source_job)
    workspace.check_apart(source, opened.folder)
    stamps = _stamps(opened.folder)
    state, copies = fit(opened, request.source_job, request.target_job, request.weights_only)
    planned = writer(request.target).plan(state, request.target_job)
    pieces = with_note_pieces(planned.pieces, state, request.record)
    is_done = workspace.is_taken() and not (request.replace and is_converted(workspace.output))
    if not is_done:
        workspace.check_room(pieces)
    elif not frames_match(pieces, workspace.output):
        raise _exists(workspace.output)
    omissions = list(dict.fromkeys([*state.omissions, *planned.omissions]))
    return ConversionPlan(state, copies, pieces, omissions, stamps, is_done)


def convert(request: Request) -> Conversion:
    """Under torchrun or srun, every rank calls it and gets the same answer."""
    workspace = Workspace(Path(request.output))
    workspace.check_apart(Path(request.source))
    with writing(workspace.output), joined(workspace.output) as ranks, checksums.watching() as used:
        try:
            return _Run(request, workspace, ranks, used).convert()
        finally:
            workspace.unlock()


class _Run:
    def __init__(self, request: Request, workspace: Workspace, ranks: Ranks, used: checksums.Used) -> None:
        self._request, self._workspace, self._ranks = request, workspace, ranks
        self._used = used
        self._started = time.monotonic()
        self._check_seconds = 0.0
        self._fingerprint = ranks.each(self._make_plan)[ranks.rank]

    def _make_plan(self) -> str:
        self._plan = plan_conversion(self._request)
        # A damaged optimizer must not hold back the weights alone, so then only what is copied is checked.
        self._archives = set() if self._request.weights_only else set(self._used.archives)
        self._used.tensors.clear()
        return _fingerprint(self._request, self._plan)

    def convert(self) -> Conversion:
        plan, ranks, workspace = self._plan, self._ranks, self._workspace
        total = plan.bytes
        ranks.first(lambda: proving.check_copies(plan.state, plan.copies))
        written, proof = (0, self._prove_existing()) if plan.is_done else self._write_and_prove(total)
        if not plan.is_done:
            ranks.first(lambda: workspace.publish(self._request.replace and is_converted(workspace.output)))
        conversion = Conversion(
            plan.state.format,
            proof.format,
            str(plan.state.folder),
            self._request.output,
            plan.state.progress,
            plan.omissions + proof.roundings,
            len(plan.state.parameters),
            proof.compared,
            proof.masters,
            total,
            total - written,
            round(time.monotonic() - self._started - self._check_seconds, 3),
            round(self._check_seconds, 3),
        )
        return ranks.first(lambda: conversion)

    def _prove_existing(self) -> _Proof:
        try:
            return self._prove(self._workspace.output)
        except CfgxError as error:
            if error.finding.code == proving.DIFFERS:
                raise _exists(self._workspace.output) from error
            raise

    def _write_and_prove(self, total: int) -> tuple[int, _Proof]:
        ranks, workspace = self._ranks, self._workspace
        ranks.each(lambda: proving.sample_masters(self._plan.state, ranks))
        ranks.first(workspace.lock)
        is_new = not ranks.first(lambda: workspace.holds(self._fingerprint))
        while True:
            written = self._write(is_new)
            try:
                return written, self._prove(workspace.files)
            except CfgxError as error:
                # What an earlier start left may be damaged, or be of a source that has changed since.
                is_new = written < total and error.finding.code == proving.DIFFERS
                if not is_new:
                    ranks.first(workspace.discard)
                    raise

    def _write(self, is_new: bool) -> int:
        ranks, workspace = self._ranks, self._workspace
        if is_new:
            ranks.first(lambda: workspace.begin(self._fingerprint))
        if not all(ranks.each(lambda: workspace.holds(self._fingerprint))):
            message = "the ranks do not see the same source and output folders"
            hint = "Put both on a file system that all nodes share."
            raise CfgxError("unwritable", message, Position(str(workspace.output)), hint)
        done = ranks.first(workspace.written)
        return sum(ranks.each(lambda: write_share(self._plan.pieces, workspace, done, ranks)))

    def _prove(self, folder: Path) -> _Proof:
        started, plan, ranks, output = time.monotonic(), self._plan, self._ranks, self._workspace.output

        def own_share() -> _Proof:
            if ranks.rank == 0 and not frames_match(plan.pieces, folder):
                raise proving.differs(output, "a file has changed since it was written")
            written = _read_back(folder, self._request.target_job, output)
            pairs = proving.pair_up(plan.state, written, plan.omissions, output)
            compared = proving.compare(pairs, ranks, output)
            masters = proving.check_masters(plan.state, ranks)
            return _Proof(written.format, compared, masters, proving.roundings(pairs))

        try:
            shares = ranks.each(own_share)
            proving.check_source(self._archives, self._used.tensors, ranks)
        except CfgxError:
            ranks.first(self._check_unchanged)
            raise
        ranks.first(self._check_unchanged)
        self._check_seconds += time.monotonic() - started
        compared = sum((Counter(share.compared) for share in shares), Counter[str]())
        return shares[0]._replace(
            compared=dict(sorted(compared.items(), key=lambda item: _ORDER.index(item[0]))),
            masters=sum(share.masters for share in shares),
        )

    def _check_unchanged(self) -> None:
        now = _stamps(self._plan.state.folder)
        for path, stamp in self._plan.stamps.items():
            if now.get(path) != stamp:
                message = "the file changed while cfgx was working, so nothing was written"
                raise CfgxError("file-changed", message, Position(path), "Run it again.")


def _read_back(folder: Path, job: JobFacts, output: Path) -> RunState:
    try:
        return open_checkpoint(folder, job, own_counts=True)
    except CfgxError as error:
        raise proving.differs(output, f"it was rejected: {error}") from error


def _exists(output: Path) -> CfgxError:
    message = "it exists already, and is not this conversion's output"
    return CfgxError("output-exists", message, Position(str(output)), "Remove it, or choose another folder.")


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    """Logs are left out, since they may still grow."""
    stamps = {}
    for parent, _, names in os.walk(folder.resolve()):
        for path in (Path(parent, name) for name in names if name.endswith(_DATA_FILES)):
            with reading(path):
                if path.exists():
                    stamps[str(path)] = path.stat().st_size, path.stat().st_mtime_ns
    return stamps


def _fingerprint(request: Request, plan: ConversionPlan) -> str:
    """Equal only for conversions that write the same bytes."""
    digest = hashlib.sha256(json.dumps([request.target, plan.stamps], sort_keys=True).encode())
    for piece in plan.pieces:
        digest.update(piece.path.encode())
        for part in piece.parts:
            digest.update(part if isinstance(part, bytes) else f"{tuple(part.shape)}{part.dtype}".encode())
    return digest.hexdigest()
