"""The batch arithmetic of a target that cannot keep every parallel degree."""

from __future__ import annotations

from math import gcd

from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import largest_divisor
from cfgx.translator.output import Layout as Layout
from cfgx.translator.output import Output


def refit(output: Output, model_ranks: int, why: str, *, keeps_ramp: bool = True) -> Layout:
    """The layout in which `model_ranks` ranks hold one replica, and every global batch stays what it is.

    The freed ranks become data-parallel ranks; where the batch does not stretch to them they go unused.
    Call it after the batch and layout keys are settled as exact: it overrides those that move, and
    records the result as `output.layout`.
    """
    plan = output.plan
    world, data = plan.get("parallel.world"), plan.get("parallel.data")
    micro, total = plan.get("batch.micro"), plan.get("batch.global")
    ramp = plan.batch.ramp if keeps_ramp else None
    unit = gcd(total, *(size for _, size in ramp or ()))
    new_data = largest_divisor(unit, world // model_ranks)
    new_micro = largest_divisor(unit // new_data, micro)
    layout = Layout(new_data * model_ranks, new_data, new_micro, total // (new_data * new_micro))
    if layout.world != world:
        output.manual(
            ("parallel.world", "parallel.ranks_per_node"),
            None,
            f"{why}, and the batch is only large enough for {layout.world} GPUs",
        )
    if layout.data != data:
        output.manual("parallel.data", None, f"{why}, so there are {layout.data} data-parallel ranks")
    note = (
        f"the global batch is the same, now as {layout.micro} x {layout.accumulation} x {layout.data}; "
        "speed and memory use differ"
    )
    recut: dict[PlanKey, int] = {"batch.micro": layout.micro, "batch.accumulation": layout.accumulation}
    for key, value in recut.items():
        if value != plan.get(key):
            output.equivalent(key, output.outcomes[key].target if key in output.outcomes else None, note)
    output.layout = layout
    return layout
