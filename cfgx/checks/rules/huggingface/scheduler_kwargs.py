"""`lr_scheduler_kwargs` does not match the learning rate schedule, so building the schedule fails.

Each `lr_scheduler_type` takes its own arguments and rejects any other. The two cosine schedules with a
minimum learning rate need exactly one of `min_lr` and `min_lr_rate`, `warmup_stable_decay` needs
`num_decay_steps`, and a polynomial schedule has to end below the peak learning rate.
"""

from collections.abc import Iterator

from cfgx.base.values import Unknown
from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.frameworks import transformers
from cfgx.schemas.keys import schema
from cfgx.translator.huggingface.front_end import as_table

_FLAGS = "--lr_scheduler_type {} --lr_scheduler_kwargs '{{\"min_lr\": 1e-6}}'"
EXAMPLE = _jobs.flags(_FLAGS.format("cosine"), _FLAGS.format("cosine_with_min_lr"))


@job_rule(
    "error",
    EXAMPLE,
    settings=("lr_scheduler_kwargs", "lr_scheduler_type"),
    when=transformers.HAS_SCHEDULER_KWARGS,
)
def check(subject: Subject) -> Iterator[Problem]:
    args, table = _jobs.arguments(subject), schema("huggingface")
    chosen, whole = args["lr_scheduler_type"], args["lr_scheduler_kwargs"]
    section = table.get(f"lr_scheduler_kwargs.{chosen.value}")
    keywords = None if isinstance(whole.value, Unknown) else whole.value or {}
    if section is None or not isinstance(keywords, dict) or "strict" not in section.marks or args.loose:
        return
    if (
        not chosen.keys
        or args.program.own_code("schedule") is not None
        or _jobs.job(subject).engine == "unseen"
    ):
        return
    if args.front_end is not None:
        keywords = args.front_end.schedule_keywords(as_table(keywords, whole.position), 0)
    name, position = str(chosen.value), whole.position or chosen.position
    about = (chosen.name, whole.name)
    taken = [key.dest for key in table.children(section.name)]
    for keyword in keywords if not name.startswith("constant") else ():
        if keyword not in taken:
            hint = f"It takes {', '.join(taken)}." if taken else "Remove it."
            hint = (
                "Use cosine_with_min_lr." if name == "cosine" and str(keyword).startswith("min_lr") else hint
            )
            yield Problem(
                f"{chosen.name} {name} does not accept {keyword} in {whole.name}",
                position,
                hint,
                about=(*about, str(keyword)),
            )
    floors = [keyword for keyword in ("min_lr", "min_lr_rate") if keywords.get(keyword) is not None]
    if "min_lr" in taken and len(floors) != 1:
        message = f"{chosen.name} {name} needs exactly one of min_lr and min_lr_rate in {whole.name}"
        yield Problem(
            message,
            position,
            "Give the minimum learning rate either as a value (min_lr) or as a fraction of the peak "
            "(min_lr_rate).",
            about=(*about, *floors),
        )
    if "num_decay_steps" in taken and "num_decay_steps" not in keywords:
        message = f"{chosen.name} {name} needs num_decay_steps in {whole.name}"
        yield Problem(message, position, "Set the number of decay steps.", about=about)
    end, peak = subject.plan.schedule.min_lr, subject.plan.optimizer.lr
    if name == "polynomial" and end is not None and peak is not None and end >= peak:
        yield Problem(f"lr_end {end:g} is not below the learning rate {peak:g}", position, "Lower lr_end.")
