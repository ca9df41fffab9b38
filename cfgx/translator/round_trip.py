"""Reading the written files back, which holds the ledger to its word."""

from __future__ import annotations

import os

from cfgx.base.files import Files
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.comparison import compare
from cfgx.translator.difference import Difference
from cfgx.translator.ledger import Row, build_ledger
from cfgx.translator.output import Output
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading

# A target may have to cut the same global batch in another way.
_REFITTED: tuple[PlanKey, ...] = ("batch.micro", "batch.accumulation")
_OF_THE_UNBUILT_OPTIMIZER: tuple[PlanKey, ...] = (
    "optimizer.decay_mode",
    "optimizer.no_decay",
    "optimizer.no_decay_names",
)


def read_back(output: Output, folder: str) -> Reading:
    """The job that the output's files make, as if they stood in `folder`."""
    texts = {os.path.join(folder, name): text for name, text in output.files.items()}
    dialect = f"{output.target}@{output.release}" if output.release else output.target
    return read_job(folder, Files(texts, disk=False), dialect=dialect)


def unexplained(output: Output, back: Reading, ledger: list[Row] | None = None) -> list[Difference]:
    """The differences between the source and `back` that the ledger does not own up to."""
    rows = build_ledger(output) if ledger is None else ledger
    admitted: set[str] = {key for row in rows if row.fate in ("changed", "manual") for key in row.keys}
    admitted |= {key for key, outcome in output.outcomes.items() if outcome.fate in ("changed", "manual")}
    admitted |= {key for key in _REFITTED if key in output.outcomes and output.outcomes[key].fate != "exact"}
    admitted |= {key.partition(".")[0] for key in admitted if key.startswith("schedule.")}
    if "batch.ramp" in admitted:  # it sets the pace of the schedule's clock
        admitted.add("schedule")
    if output.keeps_trainer_script:  # the same script loads the model
        admitted.add("precision.weights")
    if "build_optimizer()" in output.inputs:
        admitted.update(_OF_THE_UNBUILT_OPTIMIZER)
    return [
        found
        for found in compare(output.reading, back)
        if found.key not in admitted
        and found.weight not in ("rounding", "reporting")
        # The output leaves it to the user's model or script, as the source did.
        and not (found.key.startswith("objective.") and found.right is None)
        # The source's own data is a required input, and a path with an unknown part gets a variable.
        and not (found.key.startswith("data.") and not found.certain)
        # What the source leaves unknown is a required input, which may read back as anything but a value.
        and not (
            found.key == "schedule"
            and output.reading.unknown_keys("schedule.")
            and back.unknown_keys("schedule.")
        )
    ]
