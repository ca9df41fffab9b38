"""Writing files so that a failure leaves what was there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position


def refuse_overwriting(paths: list[str], source: str | None, force: bool) -> None:
    for path in paths:
        if os.path.isdir(path):
            raise CfgxError(
                "output-exists",
                "a folder stands where a file is to go",
                Position(path),
                "Choose another place.",
            )
        if (
            source is not None
            and os.path.exists(path)
            and os.path.exists(source)
            and os.path.samefile(path, source)
        ):
            raise CfgxError(
                "output-exists",
                "the output would replace its own source",
                Position(path),
                "Choose another folder with -o.",
            )
        if os.path.lexists(path) and not force:
            raise CfgxError(
                "output-exists",
                "the file exists",
                Position(path),
                "Give --force to replace it, or choose another place.",
            )


def save(texts: Mapping[str, str]) -> None:
    """Every file is whole on disk before the first takes its name."""
    staged = {path: f"{path}.{os.getpid()}.part" for path in texts}
    path = ""
    try:
        for path, text in texts.items():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            mode = 0o777 if text.startswith("#!") else 0o666
            with open(os.open(staged[path], os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
                stream.write(text.encode(errors="backslashreplace"))
        for path, part in staged.items():
            os.replace(part, path)
    except OSError as error:
        message = f"cannot write the file: {error.strerror}"
        raise CfgxError("unwritable", message, Position(path), "Choose another place.") from error
    finally:
        for part in staged.values():
            with contextlib.suppress(OSError):
                os.remove(part)
