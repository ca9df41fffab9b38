"""Learning-rate schedules for any PyTorch optimizer. The script says how far each step moves the clock."""

import math


class Resumable:
    """A checkpoint's settings win over the script's, unless `override` is set."""

    def state_dict(self):
        return {name: getattr(self, name) for name in (self.clock, *self.saved)}

    def load_state_dict(self, state):
        for name in () if self.override else self.saved:
            if not self.trusts_checkpoint and state[name] != getattr(self, name):
                raise ValueError(f"{name} is {state[name]} in the checkpoint, and {getattr(self, name)} here")
            setattr(self, name, state[name])
        setattr(self, self.clock, state[self.clock])
        self.apply()


class SampleScheduler(Resumable):
    """Every length is in the unit that `step` is given, which is usually samples."""

    clock = "num_steps"

    def __init__(
        self,
        optimizer,
        init_lr=0.0,
        max_lr=None,
        min_lr=None,
        lr_warmup_steps=None,
        lr_decay_steps=None,
        lr_decay_style=None,
        start_wd=None,
        end_wd=None,
        wd_incr_steps=None,
        wd_incr_style=None,
        use_checkpoint_opt_param_scheduler=True,
        override_opt_param_scheduler=False,
        wsd_decay_steps=None,
        lr_wsd_decay_style=None,
    ):
        self.optimizer, self.num_steps = optimizer, 0
        self.init_lr, self.max_lr, self.min_lr = init_lr, max_lr, min_lr
        self.lr_warmup_steps, self.lr_decay_steps = lr_warmup_steps, lr_decay_steps
        self.lr_decay_style, self.lr_wsd_decay_style = lr_decay_style, lr_wsd_decay_style
        self.wsd_decay_steps = wsd_decay_steps
        self.start_wd, self.end_wd = start_wd, end_wd
        self.wd_incr_steps, self.wd_incr_style = wd_incr_steps, wd_incr_style
        self.trusts_checkpoint = use_checkpoint_opt_param_scheduler
        self.override = override_opt_param_scheduler
        self.saved = ["max_lr", "min_lr", "lr_warmup_steps", "lr_decay_steps", "lr_decay_style"]
        if wd_incr_style is not None:
            self.saved += ["start_wd", "end_wd", "wd_incr_steps", "wd_incr_style"]
        self.apply()

    def step(self, increment):
        self.num_steps += increment
        self.apply()

    def apply(self):
        for group in self.optimizer.param_groups:
            group["lr"] = self.get_lr(group) * group.get("lr_mult", 1.0)
            if self.wd_incr_style is not None:
                group["weight_decay"] = self.get_wd(group) * group.get("wd_mult", 1.0)

    def get_lr(self, param_group=None):
        group, now, warmup, end = param_group or {}, self.num_steps, self.lr_warmup_steps, self.lr_decay_steps
        peak, floor, style = (
            group.get("max_lr", self.max_lr),
            group.get("min_lr", self.min_lr),
            self.lr_decay_style,
        )
        if warmup > 0 and now <= warmup:
            return self.init_lr + (peak - self.init_lr) * now / warmup
        if style == "constant":
            return peak
        if now > end:
            return floor
        if style == "inverse-square-root":
            return max(floor, peak * math.sqrt(max(warmup, 1) / max(now, 1)))
        start = warmup
        if style == "WSD":
            start, style = end - self.wsd_decay_steps, self.lr_wsd_decay_style
            if now <= start:
                return peak
        return floor + (peak - floor) * self.remaining(style, (now - start) / (end - start))

    def get_wd(self, group):
        first, last = group.get("start_wd", self.start_wd), group.get("end_wd", self.end_wd)
        if self.wd_incr_style == "constant" or self.num_steps > self.wd_incr_steps:
            return last
        return last - (last - first) * self.remaining(self.wd_incr_style, self.num_steps / self.wd_incr_steps)

    @staticmethod
    def remaining(style, progress):
        return {
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "exponential": 2 * 0.5**progress - 1,
            "minus_sqrt": 1 - math.sqrt(progress),
        }[style]


class IterationScheduler(Resumable):
    """Counts iterations. The decay is spread over the whole length, and stops two warm-ups early."""

    clock = "num_iters"
    saved = ("start_lr", "min_lr", "warmup_iter", "end_iter", "decay_style")

    def __init__(
        self,
        optimizer,
        start_lr,
        warmup_iter,
        total_iters,
        decay_style,
        last_iter,
        min_lr=0.0,
        use_checkpoint_lr_scheduler=True,
        override_lr_scheduler=False,
    ):
        self.optimizer, self.start_lr, self.min_lr = optimizer, start_lr, min_lr
        self.warmup_iter, self.end_iter, self.decay_style = warmup_iter, total_iters, decay_style
        self.trusts_checkpoint, self.override = use_checkpoint_lr_scheduler, override_lr_scheduler
        self.step(last_iter)

    def step(self, step_num=None):
        self.num_iters = self.num_iters + 1 if step_num is None else step_num
        self.apply()

    def apply(self):
        for group in self.optimizer.param_groups:
            group["lr"] = self.get_lr()

    def get_lr(self):
        now = min(self.num_iters, self.end_iter - self.warmup_iter)
        if self.warmup_iter > 0 and self.num_iters <= self.warmup_iter:
            return self.start_lr * now / self.warmup_iter
        progress = (now - self.warmup_iter) / self.end_iter
        shares = {
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "exponential": math.exp(-0.693 * progress),
        }
        return max(self.min_lr, self.start_lr * shares.get(self.decay_style, 1))
