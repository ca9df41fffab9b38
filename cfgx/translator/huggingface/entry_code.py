"""Writes the subclass of the Trainer that `entry.py` holds, and reads it back."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.draft import Draft
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.translator.output import Output
    from cfgx.translator.pytorch.module import WrittenModule

FILE = "entry.py"
_TEMPLATE = "huggingface/entry"

# The methods that the class may have. Each name is an option of the template.
MICRO_BATCH_MEAN = "micro_batch_mean"
COUPLED_ADAM = "coupled_adam"
DECAY_BY_NAME = "decay_by_name"
SPARES_NORMS = "spares_norms"
SCHEDULER = "scheduler"
TAKES_OVER = "takes_over"
# What the model needs; `choose_model_code` sets its options.
MODEL_CODE = "model_code"


def entry_module(output: Output) -> WrittenModule:
    from cfgx.translator.pytorch.module import WrittenModule

    return WrittenModule(output, _TEMPLATE)


def choose_take_over(module: WrittenModule, config: dict[str, Any] | None, is_stock: bool) -> None:
    """The options of the code that loads a converted checkpoint. `config` is DeepSpeed's, if that runs."""
    module.choose(
        on_deepspeed=config is not None,
        has_scheduler_section="scheduler" in (config or ()),
        by_autotp=False,
        may_be_sgd=module.output.plan.optimizer.name in ("sgd", None),
        checks_shapes=not is_stock,
    )


def render_entry(module: WrittenModule, methods: list[str]) -> str:
    from cfgx.codegen.template import MAIN

    options = (MICRO_BATCH_MEAN, COUPLED_ADAM, DECAY_BY_NAME, SPARES_NORMS, SCHEDULER, TAKES_OVER)
    module.choose(**{option: option in methods for option in options})
    module.define(MAIN)
    return module.text()


def is_entry(source: Source | None) -> bool:
    signs = ("class Trainer(transformers.Trainer):", "runpy.run_path(")
    return source is not None and all(sign in source.text for sign in signs)


def spares_norms(text: str) -> bool:
    return "super().get_decay_parameter_names(" in text


def is_imported_by(program: Source) -> bool:
    """Whether a written train.py builds on its class."""
    return re.search(r"\nfrom entry import (?:\(\s*)?Trainer\b", program.text) is not None


class TrainerEntry:
    """A written entry.py that is being read. Each method that is understood is taken out of `methods`."""

    def __init__(self, job: Job, source: Source) -> None:
        from cfgx.codegen.matching import matches

        self.source = source
        self.run = job.python(source)
        classes = (node for node in self.run.tree.body if isinstance(node, ast.ClassDef))
        owners = [node for node in classes if matches("converted_trainer", "SetRate", node) is None]
        self.methods = {
            node.name: node for owner in owners for node in owner.body if isinstance(node, ast.FunctionDef)
        }

    def _take(self, draft: Draft, method: str, *keys: PlanKey) -> Setting | None:
        """The setting that stands for an unedited method. An edited one makes `keys` unknown."""
        from cfgx.codegen.matching import matches

        node = self.methods.pop(method, None)
        if node is None:
            return None
        setting = draft.state(f"Trainer.{node.name}()", True, Position(self.source.path, node.lineno))
        if matches(_TEMPLATE, f"Trainer.{method}", node) is not None:
            return setting
        for key in keys:
            draft.put(key, Unknown(f"{node.name}() has been edited", setting.position), setting)
        return None

    def read_choices(self, draft: Draft) -> None:
        """Call it before the arguments are read, which leave these keys alone."""
        from cfgx.codegen.matching import matches
        from cfgx.syntax.python.values import settle

        if "train" in self.methods and matches(_TEMPLATE, "Trainer.train", self.methods["train"]) is not None:
            del self.methods["train"]  # what it adds to the model is read from model/config.json
        if mean := self._take(draft, "__init__", "batch.loss_mean"):
            draft.put("batch.loss_mean", "micro-batch", mean)
        if adam := self._take(draft, "get_optimizer_cls_and_kwargs", "optimizer.decay_mode"):
            draft.put("optimizer.decay_mode", "coupled", adam)
        groups = self._take(draft, "get_decay_parameter_names", "optimizer.no_decay")
        if groups and spares_norms(self.source.text):
            draft.put("optimizer.no_decay", "vectors", groups)
        elif groups:
            names = settle(self.run.names.get("NO_DECAY", Unknown("NO_DECAY is not set")))
            draft.put("optimizer.no_decay", "none" if names == [] else "names", groups)
            if names != []:
                draft.put("optimizer.no_decay_names", names, groups)

    def read_schedule(self, draft: Draft) -> bool:
        """Whether the class has a schedule of its own. Call it last."""
        from cfgx.syntax.python.values import Function, settle
        from cfgx.translator.pytorch import curve_code

        has_one = "create_scheduler" in self.methods
        method = self._take(draft, "create_scheduler", "schedule.warmup", "schedule.decay")
        if method is not None:
            names, rate = self.run.names, draft.get("optimizer.lr")
            function, peak = names.get(curve_code.FUNCTION), settle(names.get(curve_code.PEAK))
            agrees = peak == rate or (isinstance(peak, Unknown) and isinstance(rate, Unknown))
            if not (
                agrees and isinstance(function, Function) and curve_code.read_curve(draft, function, names)
            ):
                reason = (
                    "learning_rate() has been edited"
                    if agrees
                    else "LEARNING_RATE is not the Trainer's learning rate"
                )
                for key in ("schedule.warmup", "schedule.decay"):
                    draft.put(key, Unknown(reason, method.position))
            draft.link("schedule.decay", method)
        for name, node in self.methods.items():
            setting = draft.state(f"Trainer.{name}()", True, Position(self.source.path, node.lineno))
            draft.mark(setting, "unknown", "a method of your own, which is not read")
        return has_one
