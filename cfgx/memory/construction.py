"""How a job's script builds its model, as far as its calls show."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32

if TYPE_CHECKING:
    from cfgx.syntax.python.values import Call

_PARTITIONING = ("zero.Init", "HfDeepSpeedConfig", "ZeroInitContext")
_DEFERRING = ("LazyInitContext", "LayerSpec")
# These put the weights somewhere else than the host, or nowhere.
_PLACING = ("set_default_device", "set_default_tensor_type", "set_default_dtype", "to_empty")
_PLACING_ARGUMENTS = {"device", "device_map", "default_device", "init_device", "quantization_config"}
_ENGINES = ("initialize", "boost")


class Construction(NamedTuple):
    way: Literal["whole", "parts", "unknown"]
    """Every rank builds all of the model on the host, or only what it keeps, or the code does not show."""
    size: int = FP32
    """The bytes of a parameter while it is on the host."""


def construction_in_script(facts: MemoryFacts) -> Construction:
    """Only plain evidence gives `whole`, since that can lead to a warning."""
    if written := _in_written_code(facts):
        return written
    calls = [call for run in facts.reading.job.runs for call in run.calls]
    if facts.stage == 3 and any(_partitions(call) for call in calls):
        return Construction("parts")
    if deferring := [call for call in calls if call.name.endswith(_DEFERRING)]:
        on_host = facts.stage < 3 and not any(map(_is_placed, deferring))
        return Construction("parts", FP32 if on_host else 0)
    builders = [call for call in calls if _builds_stock_model(call)] or _own_models(calls)
    if not builders or any(call.method in _PLACING for call in calls):
        return Construction("unknown")
    if any(_is_placed(call) or not all(map(_does_nothing, call.contexts)) for call in builders):
        return Construction("unknown")
    return Construction("whole", min(_size(facts, call) for call in builders))


@lru_cache(maxsize=4)  # every remedy asks
def _names_in(text: str) -> frozenset[str]:
    from cfgx.syntax.python_parser import parse_python_or_empty

    nodes = ast.walk(parse_python_or_empty(text))
    return frozenset(getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes)


def _in_written_code(facts: MemoryFacts) -> Construction | None:
    """Reading a written job never builds its model. The code has no dead branch, so its names tell."""
    job, module = facts.reading.job, facts.reading.native.get("module")
    script = job.script(job.chosen) if job.chosen else None
    source = job.files.read(module) if module else script
    if source is None or not all(name in source.text for name in ("MODEL_FOLDER", "def build_model(")):
        return None
    names = _names_in(source.text)
    if not names & {"from_config", "from_pretrained"}:
        return None
    size = FP32 if "from_config" in names else 2
    if names & {"Init", "ZeroInitContext", "fill_shards"}:
        return Construction("parts", 0)
    return Construction("parts" if names & {*_DEFERRING, "is_meta"} else "whole", size)


def _partitions(call: Call) -> bool:
    return call.name.endswith(_PARTITIONING) and call.kwargs.get("enabled") is not False


def _is_placed(call: Call) -> bool:
    return bool(call.spread or _PLACING_ARGUMENTS & call.kwargs.keys())


def _does_nothing(context: object) -> bool:
    """It is asked only where nothing partitions the model, so a zero.Init is one that is turned off."""
    return str(getattr(context, "name", "")).endswith(("nullcontext", "no_grad", "zero.Init"))


def _builds_stock_model(call: Call) -> bool:
    package, *path = call.name.split(".")
    if path and path[-1] in ("from_pretrained", "from_config", "_from_config"):
        path.pop()
    if package != "transformers" or not path:
        return False
    return path[-1].startswith("AutoModel") or path[-1].endswith(("Model", "LM", "ForPreTraining"))


def _own_models(calls: list[Call]) -> list[Call]:
    """Instances of the project's own classes that are handed to an engine."""
    from cfgx.syntax.python.values import Call, Class

    given = (
        value for call in calls if call.method in _ENGINES for value in (*call.args, call.kwargs.get("model"))
    )
    return [
        value
        for value in given
        if isinstance(value, Call)
        and isinstance(value.callee, Class)
        and all(str(getattr(base, "name", "")).endswith("nn.Module") for base in value.callee.bases)
    ]


def _size(facts: MemoryFacts, builder: Call) -> int:
    stated = builder.kwargs.get("dtype", builder.kwargs.get("torch_dtype"))
    if stated is not None:
        return FP32 if getattr(stated, "name", stated) in ("torch.float32", "torch.float", "float32") else 2
    # From release 5, Transformers keeps a checkpoint's own type, which is usually of 16 bits.
    widens = str(facts.reading.releases.get("transformers")).startswith("4.")
    return 2 if builder.method == "from_pretrained" and not widens else FP32
