"""How far two runs may be apart and still count as the same training. docs/verify.md has the noise."""

from __future__ import annotations

from typing import NamedTuple

LEARNING_RATE = 1e-6
"""As a share of the peak rate, in every kind of run."""
HOP_RATE = 1e-5
"""Between the rates of a run that goes on in another framework, and of one that does not."""
PEAK_RATE = 0.05
"""Between two schedules that may differ in shape: another warm-up may miss the peak by a step."""
SETTING = 1e-9
"""Between two numbers that the frameworks report at full size."""
WEIGHT_DECAY = 1e-6
"""Between the decays that two live optimizers hold for one parameter."""
LOGITS = 1e-5
"""Between two small models' fp32 logits, which are about 1 in size."""
FREQUENCY = 1e-5
"""Between two RoPE frequencies, which the frameworks compute in fp32."""
SPREAD = 5.0
"""Between the spreads of two sides' new weights, in standard errors of the random draws."""
REPEATED = 1e-6
"""Between what two starts of one job log on a CPU, resumed or not. They were seen to be equal."""
RESTORED = 1e-10
"""Between the sums of a tensor that was saved and of the one that was loaded, in double precision."""


class StepTolerance(NamedTuple):
    """Relative limits for one optimizer step of two miniatures."""

    loss: float
    grad_norm: float
    weights: float
    """As a share of that step's change."""
    reach: float
    """How far the typical weight may travel before training amplifies rounding past the limits."""


MINIATURE = {
    "fp32": StepTolerance(2e-5, 2e-4, 1e-3, 0.1),
    "fp16": StepTolerance(4e-3, 1e-2, 0.04, 0.012),
    "bf16": StepTolerance(2e-2, 4e-2, 0.15, 0.012),
}


class RunTolerance(NamedTuple):
    """Relative limits for a user's own command before and after a codemod, whose model is not known."""

    loss: float
    """As a share of the largest loss."""
    weights: float
    """As a share of how far the weights moved in the whole run."""


OWN_RUN_IN_FP32 = RunTolerance(1e-4, 2e-3)
OWN_RUN_IN_16_BITS = RunTolerance(MINIATURE["bf16"].loss, MINIATURE["bf16"].weights)
"""The recorder does not tell fp16 from bf16, so the coarser one's limits hold."""
