"""`python -m scripts.gpu_run.noise DEVICE FOLDER`: how far DeepSpeed is from a plain fp32 PyTorch loop.

Both run the same job on one rank, so all that parts them is rounding.
"""

import itertools
import sys
from pathlib import Path

from cfgx.smoke import tolerances, traces
from cfgx.smoke.options import SmokeOptions
from cfgx.smoke.verify import Session
from tests.smoke.jobs import ADAM, BF16, FP16, REFERENCE, deepspeed, zero

from .slices import pending, save

PRECISIONS = {"bf16": BF16, "fp16": FP16}  # each also runs in fp32
STAGES = (1, 2, 3)
RATES = (1e-3, 1e-6)


class Recording(Session):
    """Keeps the traces of its last run."""

    def _judge(self, sides, options, **more):
        self.sides = sides
        return super()._judge(sides, options, **more)


def gaps(plain, engine, dtype: str) -> dict[str, float]:
    """The largest of each quantity, as the verdict measures it."""
    steps = list(zip(plain.steps, engine.steps, strict=True))[: traces.comparable_steps(plain, engine, dtype)]

    def largest(name: str) -> float:
        values = [(getattr(ours, name), getattr(theirs, name)) for ours, theirs in steps]
        return max(abs(a - b) / max(abs(a), abs(b)) for a, b in values)

    weights = max(max(traces.weight_gaps(ours, theirs, dtype).values()) for ours, theirs in steps)
    return {"loss": largest("loss"), "grad_norm": largest("grad_norm"), "weights": weights}


def measure(session: Recording, precision: str, stage: int, rate: float) -> dict:
    adam = ADAM | {"lr": rate}
    plain = REFERENCE | {"world_size": 1, "optimizer": REFERENCE["optimizer"] | {"kwargs": adam}}
    config = zero(stage) | PRECISIONS[precision] | {"optimizer": {"type": "AdamW", "params": adam}}
    verdict = session.verify(plain, deepspeed(config, world_size=1))
    references, runs = (side.whole_runs() for side in session.sides)
    if not references or {mini.dtype for mini, _ in runs} != {"fp32", precision}:
        return {"error": "; ".join([*verdict.faults, *verdict.gaps])}
    noise = {mini.dtype: gaps(references[0][1], result, mini.dtype) for mini, result in runs}
    limits = {dtype: tolerances.MINIATURE[dtype]._asdict() for dtype in noise}
    return {
        "device": verdict.device,
        "releases": verdict.releases["target"],
        "noise": noise,
        "limits": limits,
    }


if __name__ == "__main__":
    with Recording(SmokeOptions(device=sys.argv[1])) as session:
        for rate, stage, precision in itertools.product(RATES, STAGES, PRECISIONS):
            if place := pending(Path(sys.argv[2]), f"{precision} stage {stage} lr {rate:g}"):
                save(place, measure(session, precision, stage, rate))
