"""What is to change in a job, said without reference to its syntax."""

from typing import Any, NamedTuple

from cfgx.base.values import Position


class Set(NamedTuple):
    """Give a setting this value, adding it where the job lacks it. True adds a switch.

    `setting` is spelled as in the ledger: `--lr`, `fp16.enabled`, `GeminiPlugin.max_norm`, `BATCH_SIZE`.
    """

    setting: str
    value: Any


class Remove(NamedTuple):
    """Take a setting out of the job, so that its default holds."""

    setting: str


class Rename(NamedTuple):
    """Respell a setting, or move it to another section. Its value stays."""

    setting: str
    to: str


class Replace(NamedTuple):
    """Replace the text `old`, which starts on that line, for what is no setting."""

    position: Position
    old: str
    new: str


class Migrate(NamedTuple):
    """Run the codemod from a dialect to itself. The API does this, since codemods are a higher layer."""

    dialect: str


SettingChange = Set | Remove | Rename | Replace | Migrate


class CannotEdit(Exception):
    """The change has no safe place in the user's files. The message says why."""
