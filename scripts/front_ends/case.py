"""One job of a front end. Both cfgx's interpreter and the front end's import this."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Case(NamedTuple):
    name: str
    command: Sequence[str]
    files: Mapping[str, str] = {}
    """Its own files. A case with none is an example of the repository, and runs in the checkout."""
    environment: Mapping[str, str] = {}
    world_size: int | None = None
    """For cfgx, where the command does not state it."""
    path: str = ""
    """For an example that is a script: the file that cfgx reads in place of `script`."""

    @property
    def script(self) -> str:
        return shlex.join([*(f"{name}={value}" for name, value in self.environment.items()), *self.command])
