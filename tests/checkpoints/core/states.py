"""Small states with random values, made without torch."""

import math
import random
import struct
from pathlib import Path

from cfgx.checkpoints import tensors
from cfgx.checkpoints.fusing import described
from cfgx.checkpoints.state import Progress, RunState
from cfgx.models.families import family_named


def config_of(model_type="llama", **changes):
    family = family_named(model_type)
    return {"model_type": model_type, "architectures": [family.class_name], **family.small, **changes}


def drawn(shape, seed):
    count, draw = math.prod(shape), random.Random(seed)
    return struct.pack(f"<{count}f", *(draw.random() for _ in range(count)))


def slots_of(name, shape, half=False):
    """With `half`, a bf16 weight that is its master cut short."""
    data = {slot: drawn(shape, name + slot) for slot in ("weight", "exp_avg", "exp_avg_sq")}
    slots = {slot: tensors.from_bytes(each, shape, "float32") for slot, each in data.items()}
    if not half:
        return slots
    upper = b"".join(data["weight"][at + 2 : at + 4] for at in range(0, len(data["weight"]), 4))
    return slots | {"weight": tensors.from_bytes(upper, shape, "bfloat16"), "master": slots["weight"]}


def state_of(config=None, shapes=None, half=False, **fields):
    """Of a family's model, or of one with these `shapes`, after three steps of Adam."""
    if shapes is None:
        family, model = described(config)
        shapes = family.shapes(model)
        shapes = {name: shapes[name] for name in family.in_order(shapes, 4)}
    parameters = {name: slots_of(name, shape, half) for name, shape in shapes.items()}
    fields = {"optimizer": "adam", "progress": Progress(3, 3, 3, 24), **fields}
    return RunState("made up", Path("source"), parameters, config=config, **fields)
