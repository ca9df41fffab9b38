"""The subclass of the Trainer that `entry.py` holds. Each method serves both writing and recognising."""

from __future__ import annotations

import ast
import textwrap
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.translator.draft import Draft

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.translator.output import Output
    from cfgx.translator.pytorch.module import WrittenModule

FILE = "entry.py"
MICRO_BATCH_MEAN = '''
def __init__(self, *args, **kwargs):
    """Every micro-batch counts the same, however many labels it holds."""
    super().__init__(*args, **kwargs)
    self.model_accepts_loss_kwargs = False
'''
DECAY_BY_NAME = """
def get_decay_parameter_names(self, model):
    names = (name for name, _ in model.named_parameters())
    return [name for name in names if not any(part in name for part in NO_DECAY)]
"""
COUPLED_ADAM = '''
@staticmethod
def get_optimizer_cls_and_kwargs(args, model=None):
    """Adam with the decay added to the gradient, not AdamW."""
    betas = (args.adam_beta1, args.adam_beta2)
    return torch.optim.Adam, {"lr": args.learning_rate, "betas": betas, "eps": args.adam_epsilon}
'''
SCHEDULER = """
def create_scheduler(self, num_training_steps, optimizer=None):
    if self.lr_scheduler is None:
        optimizer = optimizer or self.optimizer
        self.lr_scheduler = LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)
    return self.lr_scheduler
"""
MAIN = """
if __name__ == "__main__":
    transformers.Trainer = transformers.trainer.Trainer = Trainer
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")
"""
_HEAD = "class Trainer(transformers.Trainer):"


def class_code(methods: list[str]) -> str:
    return _HEAD + "\n" + "\n\n".join(textwrap.indent(method.strip("\n"), "    ") for method in methods)


def entry_module(output: Output) -> WrittenModule:
    from cfgx.translator.pytorch.module import WrittenModule

    return WrittenModule(
        output,
        "Runs the train script that is its first argument, with a Trainer that does what flags cannot say.",
    )


def render_entry(module: WrittenModule, methods: list[str]) -> str:
    for name in ("os", "runpy", "sys", "transformers"):
        module.imports(name)
    if COUPLED_ADAM in methods:
        module.imports("torch")
    if SCHEDULER in methods:
        module.imports("torch.optim.lr_scheduler", "LambdaLR")
    module.block(class_code(methods))
    module.block(MAIN)
    return module.render(leftovers=False)


def is_entry(source: Source | None) -> bool:
    return source is not None and _HEAD in source.text and "runpy.run_path(" in source.text


class TrainerEntry:
    def __init__(self, job: Job, source: Source) -> None:
        self.source = source
        self.run = job.python(source)
        owners = [node for node in self.run.tree.body if isinstance(node, ast.ClassDef)]
        self.methods = {
            node.name: node for owner in owners for node in owner.body if isinstance(node, ast.FunctionDef)
        }

    def _take(self, draft: Draft, code: str, *keys: str) -> object:
        """The setting that stands for an unedited method. An edited one makes `keys` unknown."""
        (expected,) = ast.parse(code).body
        node = self.methods.pop(getattr(expected, "name", ""), None)
        if node is None:
            return None
        setting = draft.state(f"Trainer.{node.name}()", True, Position(self.source.path, node.lineno))
        if ast.dump(node) == ast.dump(expected):
            return setting
        for key in keys:
            draft.put(key, Unknown(f"{node.name}() has been edited", setting.position), setting)
        return None

    def read_choices(self, draft: Draft) -> None:
        """Call it before the arguments are read, which leave these keys alone."""
        from cfgx.syntax.python.values import settle
        from cfgx.translator.reading import Setting

        if isinstance(mean := self._take(draft, MICRO_BATCH_MEAN, "batch.loss_mean"), Setting):
            draft.put("batch.loss_mean", "micro-batch", mean)
        if isinstance(adam := self._take(draft, COUPLED_ADAM, "optimizer.decay_mode"), Setting):
            draft.put("optimizer.decay_mode", "coupled", adam)
        if isinstance(groups := self._take(draft, DECAY_BY_NAME, "optimizer.no_decay"), Setting):
            names = settle(self.run.names.get("NO_DECAY", Unknown("NO_DECAY is not set")))
            draft.put("optimizer.no_decay", "none" if names == [] else "names", groups)
            if names != []:
                draft.put("optimizer.no_decay_names", names, groups)

    def read_schedule(self, draft: Draft) -> bool:
        """Whether the class has a schedule of its own. Call it last."""
        from cfgx.syntax.python.values import Function, settle
        from cfgx.translator.pytorch import curve_code
        from cfgx.translator.reading import Setting

        has_one = "create_scheduler" in self.methods
        method = self._take(draft, SCHEDULER, "schedule.warmup", "schedule.decay")
        if isinstance(method, Setting):
            names, rate = self.run.names, draft.get("optimizer.lr")
            function, peak = names.get(curve_code.FUNCTION), settle(names.get(curve_code.PEAK))
            agrees = peak == rate or (isinstance(peak, Unknown) and isinstance(rate, Unknown))
            if not (
                agrees and isinstance(function, Function) and curve_code.read_curve(draft, function, names)
            ):
                reason = (
                    "learning_rate() has been edited" if agrees else "LEARNING_RATE is not the Trainer's rate"
                )
                for key in ("schedule.warmup", "schedule.decay"):
                    draft.put(key, Unknown(reason, method.position))
            draft.link("schedule.decay", method)
        for name, node in self.methods.items():
            setting = draft.state(f"Trainer.{name}()", True, Position(self.source.path, node.lineno))
            draft.mark(setting, "unknown", "a method of your own, which is not read")
        return has_one


Entry = TrainerEntry
