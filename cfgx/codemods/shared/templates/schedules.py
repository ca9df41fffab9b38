"""DeepSpeed's and ColossalAI's schedules in plain PyTorch, under the same arguments."""

import math

import torch


def schedule_from(optimizer, rate, last_epoch=-1):
    """A scheduler that gives each group `rate(step, the group's own rate)`."""
    peaks = [group.get("initial_lr", group["lr"]) for group in optimizer.param_groups]
    factors = [lambda step, peak=peak: rate(step, peak) / peak if peak else 0.0 for peak in peaks]
    return torch.optim.lr_scheduler.LambdaLR(optimizer, factors, last_epoch)


def warmup_share(step, length, kind):
    """How far the warm-up has come. It starts with the second step."""
    done = min(max(step - 1, 0), length)
    return done / length if kind == "linear" else min(1.0, math.log(done + 1) / math.log(length))


def schedule_between(optimizer, low, high, share, first_at_own_rate=False):
    """A scheduler that moves each group's rate from `low` to `high` as `share(step)` goes from 0 to 1."""
    factors = []
    for index, group in enumerate(optimizer.param_groups):
        own = group["lr"]
        least, most = (each[index] if isinstance(each, (list, tuple)) else each for each in (low, high))
        most = own if most is None else most
        group["initial_lr"] = most or 1.0

        def factor(step, own=own, least=least, most=most):
            rate = own if first_at_own_rate and step == 0 else least + (most - least) * share(step)
            return rate / (most or 1.0)

        factors.append(factor)
    return torch.optim.lr_scheduler.LambdaLR(optimizer, factors)


def warmup_lr(
    optimizer,
    warmup_min_lr=0.0,
    warmup_max_lr=None,
    warmup_num_steps=1000,
    warmup_type="log",
    first_at_own_rate=False,
):
    def share(step):
        return warmup_share(step, max(2, warmup_num_steps), warmup_type)

    return schedule_between(optimizer, warmup_min_lr, warmup_max_lr, share, first_at_own_rate)


def warmup_decay_lr(
    optimizer,
    total_num_steps,
    warmup_min_lr=0.0,
    warmup_max_lr=0.001,
    warmup_num_steps=1000,
    warmup_type="log",
    first_at_own_rate=False,
):
    length = max(2, warmup_num_steps)

    def share(step):
        if step <= length:
            return warmup_share(step, length, warmup_type)
        return max(0.0, (total_num_steps + 1 - step) / max(1, total_num_steps - length))

    return schedule_between(optimizer, warmup_min_lr, warmup_max_lr, share, first_at_own_rate)


def warmup_cosine_lr(
    optimizer,
    total_num_steps,
    warmup_min_ratio=0.0,
    warmup_num_steps=1000,
    cos_min_ratio=0.0001,
    warmup_type="log",
    first_at_own_rate=False,
    runs_on=False,
):
    length = max(2, warmup_num_steps)

    def factor(step):
        if step == 0:
            return float(first_at_own_rate)
        if step <= length:
            return warmup_min_ratio + (1 - warmup_min_ratio) * warmup_share(step, length, warmup_type)
        progress = (step - length) / max(1, total_num_steps - length)
        cosine = math.cos(math.pi * (progress if runs_on else min(1.0, progress)))
        return cos_min_ratio + (1 - cos_min_ratio) * (1 + cosine) / 2

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def lr_range_test(
    optimizer,
    lr_range_test_min_lr=1e-3,
    lr_range_test_step_size=2000,
    lr_range_test_step_rate=1.0,
    lr_range_test_staircase=False,
):
    def share(step):
        interval = step / lr_range_test_step_size
        return 1 + lr_range_test_step_rate * (math.floor(interval) if lr_range_test_staircase else interval)

    return schedule_between(optimizer, 0.0, lr_range_test_min_lr, share)


def one_cycle(
    optimizer,
    cycle_min_lr,
    cycle_max_lr,
    decay_lr_rate=0.0,
    cycle_first_step_size=2000,
    cycle_second_step_size=None,
    cycle_first_stair_count=0,
    cycle_second_stair_count=None,
    decay_step_size=0,
    cycle_momentum=True,
    cycle_min_mom=0.8,
    cycle_max_mom=0.9,
    decay_mom_rate=0.0,
):
    """The rate rises and falls once, and then decays. Adam's first beta moves the other way."""
    if cycle_first_stair_count or cycle_second_stair_count:
        raise NotImplementedError("this schedule has no stairs")
    rise = cycle_first_step_size
    fall = rise if cycle_second_step_size is None else cycle_second_step_size

    def factor(step):
        height = max(0.0, step / rise if step <= rise else (rise + fall - step) / max(1, fall))
        decayed = max(0, step - rise - fall) / decay_step_size if decay_step_size else 0
        beta = (cycle_max_mom - (cycle_max_mom - cycle_min_mom) * height) * (1 + decay_mom_rate * decayed)
        for group in optimizer.param_groups:
            if cycle_momentum and "betas" in group:
                group["betas"] = (beta if step else cycle_min_mom, 0.99)
        rate = (cycle_min_lr + (cycle_max_lr - cycle_min_lr) * height) / (1 + decay_lr_rate * decayed)
        return rate / cycle_max_lr

    for group in optimizer.param_groups:
        group["initial_lr"] = cycle_max_lr
    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def linear_warmup_lr(optimizer, total_steps, warmup_steps=0, last_epoch=-1):
    def factor(step):
        if step < warmup_steps:
            return (step + 1) / (warmup_steps + 1)
        return (total_steps - step) / (total_steps - warmup_steps)

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor, last_epoch)


def cosine_warmup_lr(
    optimizer, total_steps, warmup_steps=0, eta_min=0.0, last_epoch=-1, flat_steps=0, overshoot=False
):
    """With `overshoot` the cosine starts a little above the peak, as ColossalAI's does from torch 2.8 on."""
    warmup_steps = int(warmup_steps)
    start = warmup_steps + flat_steps
    gain = 2 / (1 + math.cos(math.pi / max(2, total_steps - start))) if overshoot else 1.0

    def rate(step, peak):
        if step < start:
            return peak * min(1.0, (step + 1) / max(1, warmup_steps))
        cosine = math.cos(math.pi * (step - start) / max(1, total_steps - start))
        return eta_min + (peak - eta_min) * gain * (1 + cosine) / 2

    return schedule_from(optimizer, rate, last_epoch)


def flat_annealing_lr(optimizer, total_steps, pct_start=0.72, last_epoch=-1, overshoot=False):
    flat_steps = int(total_steps * pct_start)
    return cosine_warmup_lr(optimizer, total_steps, 0, 0.0, last_epoch, flat_steps, overshoot)


def flat_annealing_warmup_lr(
    optimizer, total_steps, warmup_steps=0, pct_start=0.72, eta_min=0.0, last_epoch=-1, overshoot=False
):
    flat_steps = int((total_steps - warmup_steps) * pct_start)
    return cosine_warmup_lr(optimizer, total_steps, warmup_steps, eta_min, last_epoch, flat_steps, overshoot)


def polynomial_warmup_lr(optimizer, total_steps, warmup_steps=0, end_lr=0.0001, power=1.0, last_epoch=-1):
    def rate(step, peak):
        if step < warmup_steps:
            return peak * (step + 1) / warmup_steps
        left = 1 - (min(step, total_steps) - warmup_steps) / (total_steps - warmup_steps)
        return end_lr + (peak - end_lr) * left**power

    return schedule_from(optimizer, rate, last_epoch)


def polynomial_lr(optimizer, total_steps, end_lr=0.0001, power=1.0, last_epoch=-1):
    return polynomial_warmup_lr(optimizer, total_steps, 0, end_lr, power, last_epoch)


def multi_step_warmup_lr(optimizer, total_steps, warmup_steps=0, milestones=(), gamma=0.1, last_epoch=-1):
    def factor(step):
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        return gamma ** sum(warmup_steps <= milestone <= step for milestone in milestones)

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor, last_epoch)


def one_cycle_lr(optimizer, total_steps, pct_start=0.3, **options):
    peaks = [group["lr"] for group in optimizer.param_groups]
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, peaks, total_steps, pct_start=pct_start, **options)
