"""A gpc.config as the rules see it."""

from __future__ import annotations

import re
from typing import Any

from cfgx.base.findings import Severity
from cfgx.base.values import Position, Table, Unknown
from cfgx.checks.rule import Example
from cfgx.checks.subjects import Subject
from cfgx.frameworks.behaviour import Behaviour
from cfgx.syntax.python.values import SPREAD, Symbol, settle
from cfgx.translator.gpc.job import GpcJob

ABSENT = Unknown("the config does not state it")
_LEGACY = "from colossalai.legacy.amp import AMP_TYPE\n\n"


def config_example(good: str, right: str, wrong: str, world_size: int = 4) -> Example:
    """The bad config is the good one with `wrong` in place of `right`."""
    head = _LEGACY if "AMP_TYPE" in good + wrong else ""
    return Example(
        "config.py", head + good.replace(right, wrong), head + good, "colossalai-gpc@0.5.0", world_size
    )


class GpcView:
    """Answers the rules' questions about a gpc.config, whose keys it takes as dotted paths."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        job = subject.reading.as_job(GpcJob)
        self._config, self.script = job.config, job.script
        self.raw: dict[str, Any] = self._config.raw if self._config else {}
        path = self._config.position.path if self._config and self._config.position else ""
        # The library cannot load JSON, so there a script of the user's own decides what each key means.
        self.is_loaded = not path.endswith("json")
        if not self.is_loaded:
            self.raw = {}

    def __contains__(self, path: str) -> bool:
        return path in self.raw

    def __getitem__(self, path: str) -> Any:
        return settle(self.raw[path]) if path in self.raw else ABSENT

    def global_value(self, name: str) -> Any:
        """A global of the config's module, still symbolic, even an import or a class."""
        return self._config.table.get(name) if self._config else None

    def count(self, path: str) -> int:
        """A positive whole number, else 0."""
        value = self.raw.get(path)
        return value if isinstance(value, int) and 0 < value < 2**31 else 0

    def is_not(self, path: str, kinds: Any) -> bool:
        """Whether it is stated, known, and of none of these types."""
        return not isinstance(self[path], Unknown) and not isinstance(self[path], kinds)

    def lacks(self, path: str) -> bool:
        """Whether its section is wholly in sight, and without it."""
        section = self.raw.get(path.rpartition(".")[0])
        return isinstance(section, Table) and SPREAD not in section and path not in self.raw

    def lacks_global(self, name: str) -> bool:
        """Whether neither the config nor a star import nor the script can have set it."""
        if self._config is None or name in self._config.table or not self.is_loaded:
            return False
        return not self.mentions(rf"import \*|\b{name}\b[\"'\]]*\s*=[^=]|config\.update\(|setattr\(")

    def mentions(self, pattern: str) -> bool:
        files = self.subject.job.files
        sources = filter(None, map(files.read, sorted(files.opened)))
        return any(re.search(pattern, re.sub(r"#.*", "", source.text)) for source in sources)

    def keys(self, section: str) -> list[str]:
        value = self.raw.get(section)
        return [key for key in value if isinstance(key, str)] if isinstance(value, Table) else []

    def where(self, *paths: str) -> Position | None:
        path = next((path for path in paths if path in self.raw), paths[0])
        section, _, name = path.rpartition(".")
        holder = self.raw.get(section)
        if isinstance(holder, Table):
            return holder.where(name)
        return self._config.where(path) if self._config else None

    def has(self, behaviour: Behaviour) -> bool:
        """Whether the job's release behaves so."""
        return behaviour.holds_in(self.subject.release)

    @property
    def stages(self) -> int:
        return self.count("parallel.pipeline") or self.count("parallel.pipeline.size")

    @property
    def amp(self) -> str | None:
        """NAIVE, TORCH or APEX."""
        mode = self.raw.get("fp16.mode")
        match = re.search(r"AMP_TYPE\.(NAIVE|TORCH|APEX)$", mode.name) if isinstance(mode, Symbol) else None
        return match[1] if match else None

    @property
    def if_initialized(self) -> Severity:
        """For what `initialize` refuses, and a script that reads the config by itself may want."""
        return "error" if self.script or self.subject.pinned else "warning"


def view_of(subject: Subject) -> GpcView:
    return subject.shared(GpcView)
