"""Compares a job with the checkpoint that it loads. A framework's part is `_loading.py`, among its rules."""

from __future__ import annotations

from importlib import import_module

from cfgx.base.findings import Finding
from cfgx.checkpoints.formats import FORMATS
from cfgx.checks.resuming.places import converted_start
from cfgx.translator.reading import Reading


def check_resume(reading: Reading) -> list[Finding]:
    """Nothing where the checkpoint is not on this machine's disk."""
    if reading.dialect not in FORMATS or not reading.job.files.disk:
        return []
    if place := converted_start(reading):
        from cfgx.checks.resuming.resume import check_converted

        return list(check_converted(reading, place))
    return list(import_module(f"cfgx.checks.rules.{reading.dialect}._loading").check_loading(reading))
