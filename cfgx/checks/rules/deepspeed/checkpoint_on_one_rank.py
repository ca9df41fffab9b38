"""Only one rank calls `engine.save_checkpoint`.

Every rank must call it, because each rank writes its own shard, and waits for the others. If only one rank
calls it, the job hangs. This is based on DeepSpeed's source code. Move the call out of the `if`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import script_of
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, scripts
from cfgx.checks.subjects import Subject

_RANK = r"(?i)(?:get_rank\(\)|(?<![a-z])rank['\"\])>]*) == 0$"
_SAVE = 'engine.save_checkpoint("out")\n'


@job_rule(
    "error", scripts(ADAMW, f"{START}if torch.distributed.get_rank() == 0:\n    {_SAVE}", START + _SAVE)
)
def check(subject: Subject) -> Iterator[Problem]:
    script, world = script_of(subject), subject.plan.parallel.world
    if script is None or world == 1:
        return
    from cfgx.syntax.python.values import Operation, render

    calls = script.engine_calls("save_checkpoint")
    alone = [
        call
        for call in calls
        if any(
            g.taken
            and isinstance(g.test, Operation)
            and g.test.op == "=="
            and re.search(_RANK, render(g.test))
            for g in call.guards
        )
    ]
    if calls and alone == calls:
        # With one GPU on each node, every local rank is 0.
        is_local = any("local" in render(guard.test).lower() for guard in calls[0].guards)
        others = (subject.plan.parallel.ranks_per_node if is_local else world) or 1
        message = "only rank 0 calls save_checkpoint, which waits for every rank"
        yield Problem(
            message, calls[0].position, "Call it on all ranks.", severity="error" if others > 1 else "warning"
        )
