"""What a converted folder says beside its format's own files: `progress.json` and the model's config."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError

from .errors import not_whole, unsupported
from .fusing import described
from .pieces import Piece, json_piece
from .state import JobRecord, LossScale, Progress, RunState
from .storage.files import MALFORMED, read_json, reading

PROGRESS, CONFIG = "progress.json", "config.json"
VERSION = 1


def progress_to_json(progress: Progress) -> dict[str, Any]:
    scale = progress.loss_scale
    return progress._asdict() | {"loss_scale": scale._asdict() if scale else None}


def progress_from_json(data: dict[str, Any]) -> Progress:
    counts = {key: data.get(key) for key in Progress._fields if key != "loss_scale"}
    if not all(count is None or (type(count) is int and count >= 0) for count in counts.values()):
        raise ValueError("a count is not a whole number")
    return Progress(**counts, loss_scale=LossScale(**data["loss_scale"]) if data.get("loss_scale") else None)


def with_note_pieces(pieces: list[Piece], state: RunState, record: JobRecord | None = None) -> list[Piece]:
    if state.config and all(piece.path != CONFIG for piece in pieces):
        pieces = [*pieces, json_piece(CONFIG, dict(state.config))]
    files = {piece.path: piece.size for piece in pieces}
    notes = {"version": VERSION, **progress_to_json(state.progress), "files": files}
    notes["job"] = {} if state.weights_only else record or state.record or {}
    return [*pieces, json_piece(PROGRESS, notes)]


def is_converted(folder: Path) -> bool:
    """Whether a conversion wrote it, and it holds nothing else."""
    try:
        listed = {*read_json(folder / PROGRESS)["files"], PROGRESS}
    except (CfgxError, *MALFORMED):
        return False
    return all(str(path.relative_to(folder)) in listed for path in folder.rglob("*") if not path.is_dir())


def with_notes(state: RunState) -> RunState:
    """Notes above the step's folder count only for their own step: a run may have saved others there."""
    for folder in (state.folder, state.folder.absolute().parent):
        if not (folder / PROGRESS).is_file():
            continue
        data = read_json(folder / PROGRESS)
        if "step" not in data:
            continue  # a user's own file of that name
        if data.get("version", VERSION) != VERSION:
            raise unsupported(folder / PROGRESS, f"it has version {data['version']}", "Upgrade cfgx.")
        with reading(folder / PROGRESS):
            noted, record = progress_from_json(data), _record(data)
        if (folder / CONFIG).is_file() and not state.config:
            state = replace(state, config=read_json(folder / CONFIG))
        if folder == state.folder or state.progress.step in (None, noted.step):
            _check_files(folder, data.get("files", {}))
            known = {key: value for key, value in noted._asdict().items() if value is not None}
            return replace(state, progress=state.progress._replace(**known), record=record)
    return state if state.config else replace(state, config=_config_beside(state))


def _record(data: dict[str, Any]) -> JobRecord | None:
    record: JobRecord | None = data.get("job")
    if record is not None and not all(
        isinstance(values, list) and values for values in dict(record).values()
    ):
        raise ValueError("a setting of the job has no list of values")
    return record


def _config_beside(state: RunState) -> dict[str, Any] | None:
    """One that the user's script saved. It counts only if the checkpoint has that model's embedding."""
    for folder in (state.folder, state.folder.absolute().parent):
        with suppress(CfgxError):
            config = read_json(folder / CONFIG)
            if found := described(config):
                family, model = found
                slots = state.parameters.get(f"{family.names['embedding']}.weight")
                if slots and tuple(slots["weight"].shape) == (model.vocab, model.embedding_size):
                    return config
    return None


def _check_files(folder: Path, sizes: dict[str, int]) -> None:
    """A format may not show that a file is gone. JSON files are the user's to edit."""
    for name, size in sizes.items():
        with reading(folder / name):
            if (found := (folder / name).stat().st_size) != size and not name.endswith(".json"):
                raise not_whole(folder / name, f"it has {found} bytes, and {PROGRESS} lists {size}")
