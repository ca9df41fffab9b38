"""`optimizer.type` is not an optimizer that this release can build.

DeepSpeed ignores upper and lower case in the names of its own optimizers, such as `Adam`, `AdamW`, `Lamb` and
`Lion`. Any other name is looked up in `torch.optim` exactly, so `SGD` works, and `sgd` and `FusedAdam` do
not. The one-bit optimizers were removed after 0.19.5.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, section
from cfgx.checks.rules.deepspeed._sections import is_settled, own_class, torch_class
from cfgx.editing.changes import Set
from cfgx.schemas.keys import schema


@job_rule(
    "error",
    configs(section("optimizer", "sgd", lr=0.1), section("optimizer", "SGD", lr=0.1)),
    settings=("optimizer.type",),
    fixable=True,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    kind, own = view.built("optimizer"), own_class(view, "optimizer")
    if kind is None or not is_settled(view.entries["optimizer.type"]) or torch_class(view, "optimizer"):
        return
    if "." in kind and not kind.startswith(("torch.", "deepspeed.")) and view.section_severity != "error":
        return  # the path of a class, for the script to build
    position = view.where("optimizer.type")
    if own is None:
        names = (key.dest for key in schema("torch").children("torch.optim"))
        exact = next((name for name in names if name.lower() == kind.lower()), None)
        close = exact or next(
            (name for name in ("AdamW", "Adam", "Lamb", "Lion") if name.lower() in kind.lower()), None
        )
        yield Problem(
            f"optimizer.type is {kind}, which neither DeepSpeed nor torch.optim has",
            position,
            f"Did you mean {close}?" if close else "Use Adam, AdamW, or a class of torch.optim.",
            (Set("optimizer.type", exact),) if exact else (),
            view.section_severity,
            about=("optimizer.type",),
        )
    elif not own.exists_in(view.release if view.pinned else None):
        when = f"was added in {own.since}" if not view.since(own.since) else f"was removed after {own.until}"
        hint = "Use AdamW, or a release that has it."
        yield Problem(
            f"optimizer.type is {kind}, which {when}",
            position,
            hint,
            severity=view.error_if_pinned,
            about=("optimizer.type",),
        )
