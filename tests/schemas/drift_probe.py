"""Runs under the frameworks' Python: repeats the extraction, then asks the live objects what they accept."""

import contextlib
import enum
import inspect
import io
import json
import pkgutil
import sys
import typing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from cfgx.schemas.keys import schema
from scripts import extract_schemas

COLOSSALAI_HOMES = (
    "booster",
    "booster.plugin",
    "booster.mixed_precision",
    "nn.optimizer",
    "nn.lr_scheduler",
    "zero",
)
OBJECT = "<object>"


def plain(value):
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, str | int) else OBJECT
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | None) else OBJECT


def signature(target):
    parameters = inspect.signature(target).parameters.values()
    return [(p.name, plain(p.default)) for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def signatures():
    owners = [key for key in schema("torch") if schema("torch").children(key.name)]
    found = {"torch": {key.name: signature(pkgutil.resolve_name(key.spellings[-1])) for key in owners}}
    found["colossalai"] = {
        name: signature(target)
        for home in COLOSSALAI_HOMES
        for name, target in vars(pkgutil.resolve_name(f"colossalai.{home}")).items()
        if name.endswith(("Plugin", "LR", "Adam")) or name in schema("colossalai")
        if callable(target) and not inspect.isabstract(target)
    }
    return found


def deepspeed_keys():
    """Every lookup that the real DeepSpeedConfig makes, and the fields of the models that it builds."""
    from deepspeed.runtime.config import DeepSpeedConfig
    from pydantic import BaseModel

    looked_up = set()

    class Recorder(dict):
        path = ""

        def get(self, key, default=None):
            looked_up.add(self.path + key)
            return super().get(key, default)

        def __contains__(self, key):
            looked_up.add(self.path + key)
            return super().__contains__(key)

    whole = Recorder(train_batch_size=1)
    for key in schema("deepspeed").children(""):
        if key.type == "section" and key.exists_in(None):
            whole[key.name] = Recorder()
            whole[key.name].path = f"{key.name}."
    config = DeepSpeedConfig(whole)
    fields = {}

    def walk(prefix, model):
        for name, field in model.model_fields.items():
            kinds = (field.annotation, *typing.get_args(field.annotation))
            nested = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)]
            for spelling in {name, field.alias or name}:
                fields[prefix + spelling] = (
                    OBJECT if nested else plain(field.get_default(call_default_factory=True))
                )
            if nested:
                walk(f"{prefix}{name}.", nested[0])

    for prefix, model in {
        "": config.monitor_config,
        "zero_optimization.": config.zero_config,
        "fp16.": config.float16_config,
        "bf16.": config.bfloat16_config,
        "compile.": config.compile_config,
        "tensor_parallel.": config.tensor_parallel_config,
        "hybrid_engine.": config.hybrid_engine,
    }.items():
        walk(prefix, type(model))
    return {"looked_up": sorted(looked_up), "fields": fields}


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = extract_schemas.main(["--check"])
    report = {"status": status, "printed": printed.getvalue(), **signatures(), **deepspeed_keys()}
    Path(sys.argv[1]).write_text(json.dumps(report))
