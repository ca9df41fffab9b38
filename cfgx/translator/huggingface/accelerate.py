"""What `accelerate launch` tells the job: its YAML, and its own flags, which win."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.values import Position, Table, Unknown
from cfgx.job.launch.accelerate import DISTRIBUTED_TYPES, ENGINE_OF_SWITCH
from cfgx.schemas.keys import Key, schema
from cfgx.translator.draft import Draft
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.arguments import truth
from cfgx.translator.huggingface.launches import file_named
from cfgx.translator.huggingface.stated import load_document
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

CONFIG_INPUT = "accelerate_config"
_ENGINE_OF_SECTION = {
    "deepspeed_config": "DEEPSPEED",
    "fsdp_config": "FSDP",
    "megatron_lm_config": "MEGATRON_LM",
}
_SECTIONS = (*_ENGINE_OF_SECTION, "fp8_config", "dynamo_config", "parallelism_config", "mpirun_config")


def option_key(name: str) -> Key | None:
    """The launcher sets one flat namespace, whichever section holds a key."""
    paths = (f"accelerate.{section}{name}" for section in ("", *(f"{each}." for each in _SECTIONS)))
    return next(filter(None, map(schema(SCHEMA).get, paths)), None) if "." not in name else None


class StrayKey(NamedTuple):
    """A key of the YAML that Accelerate lacks."""

    setting: Setting
    path: str
    section: str
    """Empty at the top level."""


class Accelerate:
    """The options of `accelerate launch`, by their flag's name. Without that launcher there are none."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.options: dict[str, Setting] = {}
        self.table: Table | None = None
        self.flags: dict[str, Any] = {}
        self.hidden: Unknown | None = None
        """Set where the YAML is not found."""
        self.spellings: dict[str, str] = {}
        """How the job writes each option: as a flag, or as the path of a key."""
        self.strays: list[StrayKey] = []
        self.is_used = False
        self.is_counted = False
        """Whether the launch's own count of ranks has taken these options into account."""

    def read_launch(self, job: Job, launch: Launch) -> None:
        self.is_used = True
        word = launch.options.get("config_file")
        source = job.files.read(job.given.get(CONFIG_INPUT, ""))
        written = launch.written_file(word) if word and not source else None
        job.used.update([CONFIG_INPUT] if source else [])
        self.is_counted = source is None and launch.launcher == "accelerate"
        source = source or (file_named(job, launch, word) if word else None)
        if source is not None:
            self.read_table(load_document(source, written.holes if written else None))
        elif word is not None:
            reason = f"the Accelerate config {word.shown} {launch.why_unread(word)}"
            self.hidden = Unknown(reason, word.position, (CONFIG_INPUT,))
        elif self.table is None and not launch.options.keys() & ENGINE_OF_SWITCH.keys():
            self.draft.assume(
                "accelerate launch is given no config file, so cfgx assumes that the machine has no saved "
                "default config",
                launch.position,
                f"If it has one, give --set {CONFIG_INPUT}=FILE.",
            )
        for name, word in launch.options.items():
            key = option_key(name)
            if key is not None and name != "config_file":
                value: Any = word.value if word.parts else True
                if word.condition is not None:
                    value = word.condition
                self.flags[name], self.spellings[name] = value, f"--{name}"
                self._state(f"--{name} (accelerate launch)", name, key, value, word.position)

    def read_table(self, table: Table) -> None:
        self.is_used, self.table = True, table
        for name, value in table.items():
            if name in _SECTIONS and isinstance(value, Table):
                prefix = {"fsdp_config": "fsdp", "fp8_config": "fp8", "dynamo_config": "dynamo"}.get(name, "")
                for inner, item in value.items():
                    flat = str(inner) if str(inner).startswith(prefix) else f"{prefix}_{inner}"
                    self._read_key(f"{name}.{inner}", flat, item, value.where(inner), name)
            elif name == "fp16":
                self._read_key(
                    "fp16", "mixed_precision", "fp16" if value is True else "no", table.where(name)
                )
            elif name not in _SECTIONS or value is not None:
                self._read_key(str(name), str(name), value, table.where(name))

    def _read_key(
        self, path: str, name: str, value: Any, position: Position | None, section: str = ""
    ) -> None:
        key = option_key(name)
        own = key is not None and key.name == f"accelerate.{name}" and "entry-point" not in key.marks
        if key is not None and (section or own or name == "dynamo_backend"):
            self.spellings[name] = path
            self._state(f"{path} (accelerate)", name, key, value, position)
        else:
            setting = self.draft.state(f"{path} (accelerate)", value, position)
            note = "Accelerate has no such key, and " + ("ignores it" if section else "refuses it")
            self.draft.mark(setting, "inert" if section else "unknown", note)
            self.strays.append(StrayKey(setting, path, section))

    def _state(self, label: str, name: str, key: Key, value: Any, position: Position | None) -> None:
        if isinstance(value, str) and key.type in ("int", "float"):
            try:
                value = int(value) if key.type == "int" else float(value)
            except ValueError:
                value = value if value in ("auto", "none") else Unknown(f"{label} is not a number", position)
        if name == "mixed_precision" and (value is False or value is None):
            value = "no"  # YAML reads a bare `no` as false
        if name in self.options:
            self.draft.mark(self.options[name], "inert", f"{label} overrides it")
        self.options[name] = self.draft.state(label, value, position, schema_key=key.name)

    def value(self, name: str, default: Any = None) -> Any:
        if name in self.options and self.options[name].value is not None:
            return self.options[name].value
        return default if self.hidden is None else self.hidden

    def setting(self, name: str, default: Any) -> Setting:
        if name in self.options and self.options[name].value is not None:
            return self.options[name]
        return self.draft.default(f"{name} (accelerate)", self.value(name, default), "of accelerate launch")

    def is_on(self, name: str, default: bool = False) -> Any:
        return truth(self.value(name, default))

    def engine(self) -> tuple[Any, list[Setting]]:
        """The distributed type, and the settings that choose it."""
        chosen = [
            self.options[name] for name in ("distributed_type", *ENGINE_OF_SWITCH) if name in self.options
        ]
        switch = next((name for name in ENGINE_OF_SWITCH if name in self.options), None)
        kind = ENGINE_OF_SWITCH[switch] if switch else self.value("distributed_type", "NO")
        if switch and isinstance(self.options[switch].value, Unknown):
            kind = self.options[switch].value
        if kind is False:  # YAML reads a bare NO as false
            kind = "NO"
        if self.misspelt_type() is not None:
            kind = Unknown("distributed_type is not one of Accelerate's", chosen[0].position)
        return (kind if isinstance(kind, Unknown) else str(kind).upper()), chosen

    def misspelt_type(self) -> str | None:
        """For a `distributed_type` that Accelerate refuses, the nearest name, or "" if none is near."""
        kind = self.options["distributed_type"].value if "distributed_type" in self.options else None
        is_local = self.value("compute_environment", "LOCAL_MACHINE") == "LOCAL_MACHINE"
        if not isinstance(kind, str) or kind in DISTRIBUTED_TYPES or not is_local:
            return None
        from difflib import get_close_matches

        return "".join(get_close_matches(kind.upper(), DISTRIBUTED_TYPES, n=1, cutoff=0.75))

    def close(self, engine: str) -> None:
        """Mark the sections of the engines that do not run."""
        for setting in self.options.values():
            section = setting.schema_key.split(".")[1]
            if setting.keys or setting.role is not None:
                continue
            if _ENGINE_OF_SECTION.get(section, engine) != engine:
                self.draft.mark(setting, "inert", f"the job does not run on {section} of Accelerate")
            elif section == "fp8_config" and self.value("mixed_precision") != "fp8":
                self.draft.mark(setting, "inert", "fp8 is off")
