"""A boolean flag of a pretraining program has no value, which means false.

`--use_amp`, `--use_sharding`, `--use_recompute` and similar flags take `true` or `false`. Without a value
they are accepted but turn nothing on, unlike the Trainer's boolean flags. Write `true` after the flag.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, pretraining
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Replace

_SWITCHES = ("--use_amp", "--use_sharding", "--use_recompute", "--use_pure_fp16", "--sharding_offload")


@job_rule("warning", pretraining("--use_amp", "--use_amp true"), settings=_SWITCHES, fixable=True)
def check(subject: Subject) -> Iterator[Problem]:
    args = arguments(subject)
    for name, argument in args.stated.items():
        if args.is_bare_and_false(name):
            flag, where = argument.spelled, argument.position
            fix = Replace(where, flag, f"{flag} true")
            yield Problem(
                f"{flag} without a value means false", where, f"Write {flag} true.", (fix,), about=(flag,)
            )
