"""The minimum learning rate is above the peak, so the learning rate increases instead of decaying.

PaddleNLP's annealing schedulers do not check this. ERNIE's own defaults have this problem, with `--min_lr`
5e-5 and `--max_lr` 1e-5. It also happens easily when you lower the peak learning rate and keep the default
minimum. Set both explicitly.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import pretraining
from cfgx.checks.subjects import Subject
from cfgx.schemas.plan import Origin

_SETTINGS = ("--min_lr", "--max_lr", "--min_learning_rate", "--learning_rate")


@job_rule("warning", pretraining("--min_lr 2e-4", "--min_lr 1e-5"), settings=_SETTINGS)
def check(subject: Subject) -> Iterator[Problem]:
    floor, peak, origins = subject.plan.schedule.min_lr, subject.plan.optimizer.lr, subject.reading.origins
    if floor and peak and floor > peak and subject.job.kind != "python":
        low, high = origins["schedule.min_lr"], origins["optimizer.lr"]
        message = (
            f"{_named(low)} {floor:g} is above {_named(high)} {peak:g}, so the learning rate rises after "
            "warm-up"
        )
        yield Problem(
            message,
            subject.where("schedule.min_lr", "optimizer.lr"),
            f"Use a minimum learning rate below {peak:g}.",
            about=tuple(origin.setting for origin in (low, high) if origin.setting),
        )


def _named(origin: Origin) -> str | None:
    return f"the default {origin.setting}" if origin.kind == "default" else origin.setting
