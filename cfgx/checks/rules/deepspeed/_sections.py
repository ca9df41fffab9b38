"""The classes that DeepSpeed builds, or is handed, as optimizer and scheduler."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.checks.rule import Problem
from cfgx.checks.rules.deepspeed._config import ConfigEntry, DeepSpeedView
from cfgx.editing.changes import Rename
from cfgx.frameworks.deepspeed import ADAM_TAKES_FP32_STATES, OPTIMIZER_CLASSES_ARE_KNOWN
from cfgx.schemas.keys import Key, schema
from cfgx.translator.ds_config.meaning import DEEPSPEED

if TYPE_CHECKING:
    from cfgx.syntax.python.values import Call
    from cfgx.translator.deepspeed.script import DeepSpeedScript

TORCH_PACKAGES = {"optimizer": "torch.optim", "scheduler": "torch.optim.lr_scheduler"}
_FILLED_IN = ("params", "model_params", "optimizer")


class BuiltClass(NamedTuple):
    """The class that a section builds, and the arguments that it takes."""

    label: str
    arguments: dict[str, Key]
    is_torch: bool


def own_class(view: DeepSpeedView, section: str) -> Key | None:
    """DeepSpeed's own class for the section's type, in whichever release."""
    kind = view.built(section) or ""
    name = kind.lower() if section == "optimizer" else kind
    return schema(DEEPSPEED).get(f"{section}.params.{name}") if name.isidentifier() else None


def torch_class(view: DeepSpeedView, section: str) -> Key | None:
    kind = view.built(section) or ""
    if not kind.isidentifier() or ((own := own_class(view, section)) and own.exists_in(view.release)):
        return None
    return schema("torch").get(f"{TORCH_PACKAGES[section]}.{kind}")


def built_class(view: DeepSpeedView, section: str) -> BuiltClass | None:
    """The constructor that gets the section's `params`. None where it takes anything, or is not known."""
    own, borrowed = own_class(view, section), torch_class(view, section)
    if borrowed is not None:
        return _from_torch_table(borrowed.name)
    if own is None or not own.exists_in(view.release) or "free-form" in own.marks:
        return None
    arguments = {key.dest: key for key in schema(DEEPSPEED).arguments(own.name, view.release)}
    chosen = _chosen_class(view, own.dest) if view.holds(OPTIMIZER_CLASSES_ARE_KNOWN) else None
    if chosen is None:
        return BuiltClass(own.dest, arguments, False)
    built = _from_torch_table(chosen)
    built.arguments.pop("adamw_mode", None)  # the engine passes it itself
    if own.dest.startswith("Adam"):
        taken = ["torch_adam", "adam_w_mode"]
        if view.holds(ADAM_TAKES_FP32_STATES):
            taken.append("fp32_optimizer_states")
        built.arguments.update({name: arguments[name] for name in taken})
    return built


def _chosen_class(view: DeepSpeedView, kind: str) -> str | None:
    if kind.startswith("Adam") and (torch_adam := view.on("optimizer.params.torch_adam")) is not False:
        return "torch.optim.AdamW" if torch_adam else None
    if view.offload is None:
        return None
    on_host = view.offload != "none"
    if kind == "Adagrad":
        return "deepspeed.ops.adagrad.DeepSpeedCPUAdagrad" if on_host else "torch.optim.Adagrad"
    family = kind.removesuffix("W")
    if family not in ("Adam", "Lion"):
        return None
    return f"deepspeed.ops.{family.lower()}.{'DeepSpeedCPU' if on_host else 'Fused'}{family}"


def _from_torch_table(name: str) -> BuiltClass:
    arguments = {key.dest: key for key in schema("torch").arguments(name) if key.dest not in _FILLED_IN}
    is_torch = name.startswith("torch.")
    return BuiltClass(name if is_torch else name.rpartition(".")[2], arguments, is_torch)


def stray_arguments(view: DeepSpeedView, section: str, built: BuiltClass) -> Iterator[Problem]:
    stated = view.under(f"{section}.params")
    for name, entry in stated.items():
        if name in built.arguments or (section, name) == ("optimizer", "max_grad_norm"):
            continue
        from difflib import get_close_matches

        absent = [other for other in built.arguments if other not in stated]
        close = get_close_matches(name[:100].lower(), absent, n=1, cutoff=0.8)
        sure = close and get_close_matches(name[:100].lower(), close, cutoff=0.9)
        yield Problem(
            f"{entry.name} is not an argument of {built.label}, which {section}.type builds here",
            entry.position,
            f"Did you mean {close[0]}?" if close else f"It takes {', '.join(built.arguments)}.",
            (Rename(entry.name, f"{section}.params.{close[0]}"),) if sure else (),
            view.error_if_pinned,
            about=(entry.name, f"{section}.type"),
        )


def is_settled(entry: ConfigEntry) -> bool:
    """Whether the value is the one that DeepSpeed gets: no unknown, no "auto", no template's blank."""
    value = entry.value
    if isinstance(value, str):
        return not (entry.is_auto or "$" in value or "{" in value or (value.isupper() and "_" in value))
    return not any(
        isinstance(part, Unknown) for part in (value if isinstance(value, list | tuple) else [value])
    )


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def client_optimizers(view: DeepSpeedView) -> list[Call]:
    """Every constructor call that the script's optimizer may come from; none unless all are a library's."""
    from cfgx.syntax.python.values import Call, alternatives

    options = alternatives(view.client("optimizer"))
    packages = ("torch.optim.", "apex.", "deepspeed.ops.", "transformers.", "bitsandbytes.")
    known = all(
        isinstance(o, Call) and o.name.startswith(packages) and o.method[:1].isupper() for o in options
    )
    return options if known else []


def own_schedulers(script: DeepSpeedScript) -> list[Call]:
    """The schedulers of torch and Transformers that the script builds."""
    return [
        call
        for call in script.run.calls
        if call.name.startswith("torch.optim.lr_scheduler.")
        or (
            call.name.startswith("transformers.")
            and call.method.startswith("get_")
            and "schedule" in call.method
        )
    ]
