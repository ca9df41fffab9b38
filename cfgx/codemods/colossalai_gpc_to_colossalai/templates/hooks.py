"""The hooks of the legacy Trainer."""

import os
from types import SimpleNamespace

import psutil
import torch
import torch.distributed as dist
from colossalai.logging import get_dist_logger

from .metrics import AccuracyMetric, LearningRateMetric, LossMetric, ThroughputMetric
from .utilities import save_checkpoint


class BaseHook:
    """The Trainer's events, for a hook to override."""

    def __init__(self, priority):
        self.priority = priority

    def init_runner_states(self, trainer, key, val):
        trainer.states.setdefault(key, val)

    def after_hook_is_attached(self, trainer):
        pass

    def before_train(self, trainer):
        pass

    def before_train_epoch(self, trainer):
        pass

    def before_train_iter(self, trainer):
        pass

    def after_train_iter(self, trainer, output, label, loss):
        pass

    def after_train_epoch(self, trainer):
        pass

    def after_train(self, trainer):
        pass

    def before_test(self, trainer):
        pass

    def before_test_epoch(self, trainer):
        pass

    def before_test_iter(self, trainer):
        pass

    def after_test_iter(self, trainer, output, label, loss):
        pass

    def after_test_epoch(self, trainer):
        pass

    def after_test(self, trainer):
        pass


class LossHook(BaseHook):
    def __init__(self, priority=0):
        super().__init__(priority)

    def after_hook_is_attached(self, trainer):
        self.train_loss = trainer.states["metrics"]["train"]["Loss"] = LossMetric(epoch_only=False)
        self.test_loss = trainer.states["metrics"]["test"]["Loss"] = LossMetric(epoch_only=True)

    def before_train_epoch(self, trainer):
        self.train_loss.reset()

    def after_train_iter(self, trainer, logits, label, loss):
        self.train_loss.update(loss)

    def before_test_epoch(self, trainer):
        self.test_loss.reset()

    def after_test_iter(self, trainer, logits, label, loss):
        self.test_loss.update(loss)


class AccuracyHook(BaseHook):
    def __init__(self, accuracy_func, priority=0):
        super().__init__(priority)
        self.accuracy_func = accuracy_func

    def after_hook_is_attached(self, trainer):
        self.metric = trainer.states["metrics"]["test"]["Accuracy"] = AccuracyMetric(self.accuracy_func)

    def before_test(self, trainer):
        self.metric.reset()

    def after_test_iter(self, trainer, logits, targets, *_):
        self.metric.update(logits, targets, trainer.engine.schedule.batch_size)


class ThroughputHook(BaseHook):
    """Needs a Trainer with a timer."""

    def __init__(self, ignored_steps=0, priority=10, tflop_per_step=0, use_local=False):
        super().__init__(priority)
        self.ignored_steps, self.tflop_per_step, self.use_local = ignored_steps, tflop_per_step, use_local

    def after_hook_is_attached(self, trainer):
        self.metric = ThroughputMetric(self.ignored_steps, self.use_local)
        for metrics in trainer.states["metrics"].values():
            metrics["Throughput"] = self.metric

    def before_train_epoch(self, trainer):
        self.metric.reset()

    def before_test(self, trainer):
        self.metric.reset()

    def after_train_iter(self, trainer, *_):
        self.measure(trainer, "Train-step")

    def after_test_iter(self, trainer, *_):
        self.measure(trainer, "Test-step")

    def measure(self, trainer, timer):
        seconds = trainer.timer.get_timer(timer).get_elapsed_time()
        self.metric.update(trainer.engine.schedule.batch_size, seconds)
        if self.tflop_per_step:
            trainer.states.setdefault("step_metrics", {})["tflops"] = self.tflop_per_step / seconds


class LRSchedulerHook(BaseHook):
    def __init__(self, lr_scheduler, by_epoch, store_lr_in_state=True, priority=1):
        super().__init__(priority)
        self.lr_scheduler, self.by_epoch = lr_scheduler, by_epoch

    def after_hook_is_attached(self, trainer):
        trainer.states["metrics"]["train"]["LR"] = LearningRateMetric(self.by_epoch, self.lr_scheduler)

    def after_train_iter(self, trainer, output, label, loss):
        if not self.by_epoch:
            self.lr_scheduler.step()

    def after_train_epoch(self, trainer):
        if self.by_epoch:
            self.lr_scheduler.step()


class SaveCheckpointHook(BaseHook):
    """`checkpoint_dir` names one file, which each save replaces."""

    def __init__(self, interval=1, checkpoint_dir=None, model=None, save_by_iter=False, priority=10):
        super().__init__(priority)
        self.interval, self.checkpoint_dir = interval, checkpoint_dir
        self.model, self.save_by_iter = model, save_by_iter
        self.logger = get_dist_logger()

    def after_hook_is_attached(self, trainer):
        if self.model is None:
            self.model = trainer.engine.model

    def after_train_iter(self, trainer, output, label, loss):
        if self.save_by_iter and trainer.cur_step % self.interval == 0:
            self.write_checkpoint(trainer, f"iteration {trainer.cur_step}")

    def after_train_epoch(self, trainer):
        if trainer.cur_epoch % self.interval == 0:
            self.write_checkpoint(trainer, f"epoch {trainer.cur_epoch}")

    def write_checkpoint(self, trainer, moment):
        save_checkpoint(self.checkpoint_dir, trainer.cur_epoch, self.model)
        self.logger.info(f"Saved {moment} to {self.checkpoint_dir}", ranks=[0])


class LogMetricByStepHook(BaseHook):
    """Shows the metrics in the progress bar."""

    def __init__(self, priority=10):
        super().__init__(priority)

    def after_train_iter(self, trainer, *_):
        self.show(trainer, "train")

    def after_test_iter(self, trainer, *_):
        self.show(trainer, "test")

    def show(self, trainer, phase):
        shown = trainer.states.setdefault("step_metrics", {})
        for name, metric in trainer.states["metrics"][phase].items():
            shown[name.lower()] = metric.get_last_step_value()

    def before_train_epoch(self, trainer):
        trainer.states.pop("step_metrics", None)

    before_test_epoch = before_train_epoch


class LogByEpochHook(BaseHook):
    """Logs what `describe` returns, for every `interval` epochs. All ranks call `describe`."""

    def __init__(self, logger, interval=1, priority=10, log_eval=True):
        super().__init__(priority)
        self.logger, self.interval, self.log_eval = logger, interval, log_eval

    def after_train_epoch(self, trainer):
        self.log_epoch(trainer, "Train")

    def after_test_epoch(self, trainer):
        if self.log_eval:
            self.log_epoch(trainer, "Test")

    def log_epoch(self, trainer, phase):
        if trainer.cur_epoch % self.interval == 0:
            text = " | ".join(self.describe(trainer, phase))
            if dist.get_rank() == 0:
                self.logger.info(f"[Epoch {trainer.cur_epoch} / {phase}]: {text}")

    def describe(self, trainer, phase):
        raise NotImplementedError


class LogMetricByEpochHook(LogByEpochHook):
    def describe(self, trainer, phase):
        for name, metric in trainer.states["metrics"][phase.lower()].items():
            yield f"{name} = {metric.get_accumulated_value():.5g}"


class LogTimingByEpochHook(LogByEpochHook):
    def __init__(self, timer, logger, interval=1, priority=10, log_eval=True, ignore_num_train_steps=0):
        super().__init__(logger, interval, priority, log_eval)
        self.timer, self.ignored_steps = timer, ignore_num_train_steps

    def after_train_iter(self, trainer, *_):
        if trainer.cur_step == self.ignored_steps:
            del self.timer.get_timer("Train-step")._history[:-1]

    def describe(self, trainer, phase):
        for name, timer in self.timer:
            if name.startswith(phase):
                mean = f", mean = {timer.get_history_mean():.5g} s" if timer.has_history else ""
                yield f"{name}: last = {timer.get_elapsed_time():.5g} s{mean}"


class LogMemoryByEpochHook(LogByEpochHook):
    def __init__(self, logger, interval=1, priority=10, log_eval=True, report_cpu=False):
        super().__init__(logger, interval, priority, log_eval)
        self.report_cpu = report_cpu

    def describe(self, trainer, phase):
        for name in ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"):
            yield f"{name} = {getattr(torch.cuda, name)() / 2**20:.0f} MiB"
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        if self.report_cpu:
            yield f"host memory = {psutil.virtual_memory().percent}%"


class TensorboardHook(BaseHook):
    """Each of `ranks`, by default all, writes to a folder of its own."""

    def __init__(self, log_dir, ranks=None, *, priority=10):
        from torch.utils.tensorboard import SummaryWriter

        super().__init__(priority)
        rank, self.writer = dist.get_rank(), None
        if ranks is None or rank in ranks:
            folder = os.path.join(log_dir, f"ParallelMode.GLOBAL_rank_{rank}")
            self.writer = SummaryWriter(folder, filename_suffix=f"_rank_{rank}")

    def after_train_iter(self, trainer, *_):
        self.write_scalars(trainer, "train", by_epoch=False)

    def after_train_epoch(self, trainer):
        self.write_scalars(trainer, "train", by_epoch=True)

    def after_test_iter(self, trainer, *_):
        self.write_scalars(trainer, "test", by_epoch=False)

    def after_test_epoch(self, trainer):
        self.write_scalars(trainer, "test", by_epoch=True)

    def write_scalars(self, trainer, phase, by_epoch):
        for name, metric in trainer.states["metrics"][phase].items():
            if bool(metric.epoch_only) == by_epoch:
                value = metric.get_accumulated_value() if by_epoch else metric.get_last_step_value()
                if self.writer:
                    self.writer.add_scalar(f"{name}/{phase}", value, trainer.cur_step)


hooks = SimpleNamespace(
    AccuracyHook=AccuracyHook,
    BaseHook=BaseHook,
    LogMemoryByEpochHook=LogMemoryByEpochHook,
    LogMetricByEpochHook=LogMetricByEpochHook,
    LogMetricByStepHook=LogMetricByStepHook,
    LogTimingByEpochHook=LogTimingByEpochHook,
    LossHook=LossHook,
    LRSchedulerHook=LRSchedulerHook,
    SaveCheckpointHook=SaveCheckpointHook,
    TensorboardHook=TensorboardHook,
    ThroughputHook=ThroughputHook,
)
