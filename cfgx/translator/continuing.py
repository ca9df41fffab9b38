"""A job whose run goes on from a converted checkpoint: what it tells the conversion, and what it leaves."""

from __future__ import annotations

import json
from copy import copy
from dataclasses import replace
from typing import Any

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.formats import FORMATS
from cfgx.checkpoints.state import JobFacts
from cfgx.schemas.plan import KEYS
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.ledger import plain
from cfgx.translator.model_config import OWN_TYPE, PATH, write_model_config
from cfgx.translator.output import Output
from cfgx.translator.reading import Reading
from cfgx.translator.starting_weights import starting_weights, weights_name


def demand_checkpoints(dialect: str) -> None:
    if dialect not in FORMATS:
        message = f"cfgx neither reads nor writes the checkpoints of {DIALECTS[dialect].title}"
        raise CfgxError(
            "unsupported-checkpoint", message, hint=f"It supports the checkpoints of {', '.join(FORMATS)}."
        )


def job_facts(reading: Reading) -> JobFacts:
    values: dict[str, Any] = {
        key: plain(value) for key in KEYS if (value := reading.plan.get(key)) is not None
    }
    native = reading.dialect_job.checkpoint_facts(reading)
    return JobFacts(
        reading.dialect, reading.release, _model_config(reading), values, native, reading.unknown_keys()
    )


def _model_config(reading: Reading) -> dict[str, Any] | None:
    """As `convert` would write it. None where no Transformers class has the job's model."""
    output = Output(reading, reading.dialect)
    write_model_config(output)
    config: dict[str, Any] = json.loads(output.files.get(PATH, "{}"))
    return None if config.get("model_type", OWN_TYPE) == OWN_TYPE else config


def continued(reading: Reading) -> Reading:
    """The job without the weights that it started from, which the checkpoint has replaced.

    Those that Transformers loads by name stay, since the name also gives the model.
    """
    start = starting_weights(reading)
    if start is None or weights_name(reading) is not None:
        return reading
    replaced = copy(start)
    replaced.starts_from, replaced.loads = False, "run"
    return replace(reading, settings=[replaced if each is start else each for each in reading.settings])
