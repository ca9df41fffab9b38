"""Writes down all that a hook or a script can see of the Trainer."""

import json
from pathlib import Path

from colossalai.legacy.trainer.hooks import BaseHook


class Watcher(BaseHook):
    def __init__(self):
        super().__init__(priority=5)
        self.words, self.numbers = [], []

    def see(self, event, trainer):
        self.words.append([event, trainer.cur_epoch, trainer.cur_step, trainer.engine.training])

    def before_train(self, trainer):
        self.see(f"start of {trainer.max_epochs} x {trainer.steps_per_epoch}", trainer)

    def after_train_iter(self, trainer, output, label, loss):
        self.see("batch", trainer)
        metrics = trainer.states["metrics"]["train"]
        self.numbers += [metrics[name].get_last_step_value() for name in ("Loss", "LR")]

    def after_test_iter(self, trainer, output, label, loss):
        self.see(f"test batch of {trainer.engine.schedule.batch_size}", trainer)

    def after_train(self, trainer):
        self.see("end", trainer)

    def info(self, message, ranks=None):
        """As the logger of the metrics."""
        head, _, rest = message.partition(": ")
        pairs = dict(part.split(" = ") for part in rest.split(" | "))
        self.words.append([head, *pairs])
        self.numbers += [float(value) for name, value in pairs.items() if name != "Throughput"]

    def read_board(self, folder):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        for path in Path(folder).iterdir():
            events = EventAccumulator(str(path)).Reload()
            for tag in sorted(events.Tags()["scalars"]):
                self.words.append([path.name, tag, [each.step for each in events.Scalars(tag)]])
                self.numbers += [each.value for each in events.Scalars(tag) if "Throughput" not in tag]

    def write(self):
        Path("seen.json").write_text(json.dumps({"words": self.words, "numbers": self.numbers}))
