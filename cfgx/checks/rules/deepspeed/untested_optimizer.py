"""ZeRO is used with an optimizer that DeepSpeed has not tested, and the config does not allow that.

Only Adam, AdamW, Lion, Muon and, since 0.9.2, Adagrad are accepted. For any other class set
`zero_allow_untested_optimizer`. ZeRO gives the optimizer flat shards, so an optimizer that works on whole
tensors, as Lamb and Adafactor do, computes different updates.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, section, zero
from cfgx.checks.rules.deepspeed._sections import client_optimizers, own_class, torch_class
from cfgx.editing.changes import Set
from cfgx.frameworks.deepspeed import ZERO_ACCEPTS_ADAGRAD
from cfgx.frameworks.optimizers import is_elementwise
from cfgx.translator.ds_config.meaning import STAGE

_ALLOW = "zero_allow_untested_optimizer"
_SGD = section("optimizer", "SGD", lr=0.1) | zero(1)


@job_rule(
    "error", configs(_SGD, _SGD | {_ALLOW: True}), settings=(_ALLOW, "optimizer.type", STAGE), fixable=True
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if not view.stage or view.on(_ALLOW) is not False:
        return
    own = own_class(view, "optimizer") or torch_class(view, "optimizer")
    if own is not None:
        found = [(f"optimizer.type {own.dest}", own.dest, view.where("optimizer.type"))]
    else:
        calls = client_optimizers(view) if view.is_untouched else []
        found = [(call.name, call.method, call.position) for call in calls]
    if all(_is_untested(view, label, name) for label, name, _ in found):
        for label, name, position in found:
            yield Problem(
                f"{label} is untested with ZeRO stage {view.stage}, and {_ALLOW} is not set",
                position,
                f"Set {_ALLOW} to true, or use AdamW.",
                (Set(_ALLOW, True),) if is_elementwise(name.lower()) else (),
                view.section_severity,
                about=("optimizer.type", _ALLOW),
            )


def _is_untested(view: DeepSpeedView, label: str, name: str) -> bool:
    if label.startswith(("transformers.", "bitsandbytes.")):
        return True
    if name.endswith("Adagrad"):
        return not view.holds(ZERO_ACCEPTS_ADAGRAD)
    tested = name in ("Adam", "AdamW", "FusedAdam", "Muon", "MuAdam", "MuAdamW") or name.endswith(
        ("CPUAdam", "Lion")
    )
    return not tested and not name.startswith("OneBit")
