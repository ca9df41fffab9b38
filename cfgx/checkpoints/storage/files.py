"""Reading a checkpoint's files, so that a fault in one is reported under its name."""

import json
import pickle
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from ..errors import not_whole

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, struct.error)
"""What code raises on data of another structure than it expects."""


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise not_whole(path, "the file is missing") from error
    except OSError as error:
        raise not_whole(path, f"cannot read the file: {error.strerror}") from error
    except (*MALFORMED, BadZipFile, EOFError, pickle.UnpicklingError, RuntimeError, MemoryError) as error:
        raise not_whole(path, f"the file is truncated or damaged ({error})") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError("it holds no JSON object")
    return data
