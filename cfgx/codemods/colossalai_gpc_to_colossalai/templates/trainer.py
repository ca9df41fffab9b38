"""The loop of the legacy Trainer."""

import torch
import torch.distributed as dist
from colossalai.utils import MultiTimer
from tqdm import tqdm


class Trainer:
    """Runs an engine for some epochs, and calls its hooks, the lowest priority first. A step is one batch."""

    def __init__(self, engine, timer=None, logger=None):
        self.engine, self.logger = engine, logger
        self.timer = MultiTimer(on=False) if timer is None else timer
        self.cur_epoch = self.cur_step = self.max_epochs = self.max_steps = self.steps_per_epoch = 0
        self.hooks, self.states = [], {}

    def fit(
        self,
        train_dataloader,
        epochs,
        max_steps=None,
        test_dataloader=None,
        test_interval=1,
        hooks=None,
        display_progress=False,
        return_output_label=True,
    ):
        self.steps_per_epoch, self.max_epochs, self.max_steps = len(train_dataloader), epochs, max_steps
        self.attach(hooks)
        self.engine.train()
        self.notify("before_train")
        if self.cur_epoch:
            self.cur_step = self.cur_epoch * self.steps_per_epoch
        for epoch in range(self.cur_epoch, epochs):
            self.train_epoch(train_dataloader, display_progress, return_output_label)
            if test_dataloader is not None and epoch % test_interval == 0:
                self.test_epoch(test_dataloader, display_progress, return_output_label)
            self.cur_epoch += 1
            if self.is_out_of_steps():
                if self.logger:
                    self.logger.info(f"Stopped at the limit of {max_steps} steps", ranks=[0])
                break
        self.notify("after_train")

    def evaluate(self, test_dataloader, hooks=None, display_progress=False, return_output_label=True):
        self.attach(hooks)
        self.test_epoch(test_dataloader, display_progress, return_output_label)

    def predict(self, data):
        self.engine.eval()
        return self.engine.execute_schedule(iter([(data, None)]), forward_only=True, return_loss=False)[0]

    def attach(self, hooks):
        self.hooks = sorted(hooks or [], key=lambda hook: hook.priority)
        self.states = {"metrics": {"train": {}, "test": {}}}
        self.notify("after_hook_is_attached")

    def notify(self, event, *results):
        for hook in self.hooks:
            getattr(hook, event)(self, *results)

    def is_out_of_steps(self):
        return self.max_steps is not None and self.cur_step >= self.max_steps

    def progress(self, steps, phase, is_shown):
        is_hidden = not is_shown or dist.get_rank() != 0
        with tqdm(range(steps), desc=f"[Epoch {self.cur_epoch} / {phase}]", disable=is_hidden) as bar:
            for step in bar:
                yield step
                bar.set_postfix(self.states.get("step_metrics"), refresh=False)

    def train_epoch(self, loader, display_progress, return_output_label):
        self.engine.train()
        batches = iter(loader)
        self.notify("before_train_epoch")
        self.timer.start("Train-epoch")
        for _ in self.progress(self.steps_per_epoch, "Train", display_progress):
            self.notify("before_train_iter")
            self.timer.start("Train-step")
            self.engine.zero_grad()
            results = self.engine.execute_schedule(batches, return_output_label=return_output_label)
            self.engine.step()
            self.timer.stop("Train-step", keep_in_history=True)
            self.notify("after_train_iter", *results)
            self.cur_step += 1
            if self.is_out_of_steps():
                break
        self.timer.stop("Train-epoch", keep_in_history=True)
        self.notify("after_train_epoch")
        self.timer.reset("Train-epoch")

    def test_epoch(self, loader, display_progress, return_output_label):
        self.engine.eval()
        batches = iter(loader)
        self.notify("before_test")
        self.notify("before_test_epoch")
        self.timer.start("Test-epoch")
        with torch.no_grad():
            for _ in self.progress(len(loader), "Test", display_progress):
                self.notify("before_test_iter")
                self.timer.start("Test-step")
                results = self.engine.execute_schedule(
                    batches, forward_only=True, return_output_label=return_output_label
                )
                self.timer.stop("Test-step", keep_in_history=True)
                self.notify("after_test_iter", *results)
        self.timer.stop("Test-epoch", keep_in_history=True)
        self.notify("after_test_epoch")
        self.notify("after_test")
        self.timer.reset("Test-step")
        self.timer.reset("Test-epoch")
