"""Files that hold a job without being its script or its config: manifests and logs."""

from __future__ import annotations

import re

from cfgx.base.files import Source
from cfgx.job.forms.form import Form

__all__ = ["Form", "find_form"]

_NEVER = (".py", ".sh", ".bash", ".slurm", ".sbatch", ".pbs")
_MANIFEST = r"""(?m)^apiVersion:|\A\s*\{\s*"(?:apiVersion|kind)":"""


def find_form(source: Source) -> Form | None:
    """None for any other file. Raises CfgxError for a manifest from which no command can be taken."""
    text, name = source.text, source.path.lower()
    if name.endswith(_NEVER) or text.startswith("#!"):
        return None
    if "apiVersion" in text and "kind" in text and re.search(_MANIFEST, text):
        from cfgx.job.forms.kubernetes import read_kubernetes

        return read_kubernetes(source)
    if (
        "run:" in text
        and re.search(r"(?m)^run:", text)
        and re.search(r"(?m)^(?:resources|num_nodes|envs|setup|workdir):", text)
    ):
        from cfgx.job.forms.skypilot import read_skypilot

        return read_skypilot(source)
    if name.endswith((".json", ".hjson", ".yaml", ".yml")) or not (
        " ...." in text or "learning_rate=" in text
    ):
        return None
    from cfgx.job.forms.logs import read_megatron_log, read_trainer_log

    return read_megatron_log(source) or read_trainer_log(source)
