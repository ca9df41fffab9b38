"""What to tell the user of a job that does not fit."""

from __future__ import annotations

from cfgx.memory.estimating import Estimate, Usage, estimate
from cfgx.memory.hardware import Hardware, amount
from cfgx.memory.remedies import remedies, spell, world_that_fits
from cfgx.translator.reading import Reading

PARTS = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "activations": "activations",
    "buffers": "buffers",
}


def parts(usage: Usage) -> str:
    return ", ".join(f"{PARTS[name]} {amount(size)}" for name, size in usage._asdict().items() if size)


def advice(reading: Reading, hardware: Hardware) -> str:
    if estimate(reading, hardware).fits(hardware):
        return "It fits as it is."
    steps = remedies(reading, hardware)
    if steps and steps[-1].estimate.fits(hardware):
        changes = {key: value for step in steps for key, value in step.changes.items()}
        built = steps[-1].estimate.building
        also = "" if built.fits(hardware) else f" Building the model would still not fit. {built.remedy}"
        return f"It fits with {spell(reading, changes)}: {_needs(steps[-1].estimate)}.{also}"
    nearest = f" (at best {_needs(steps[-1].estimate)})" if steps else ""
    world = world_that_fits(reading, hardware)
    each = estimate(reading, hardware).ranks_per_node
    more = f"It can fit on {world} GPUs, {each} on each node: see `cfgx rescale --to-world-size {world}`."
    other = "Use an engine that shards or splits the model further, or a larger machine."
    return f"No setting makes it fit here without changing the training{nearest}. {more if world else other}"


def _needs(found: Estimate) -> str:
    host = f" and {amount(found.host)} on each node's host" if found.host else ""
    return f"{amount(found.gpu)} on each GPU{host}"
