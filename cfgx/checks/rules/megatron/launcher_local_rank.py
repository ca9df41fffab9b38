"""The launcher adds a local-rank flag in a spelling that this release does not know.

The `deepspeed` launcher passes `--local_rank`, which Megatron had until 0.8. From torch 2 on,
`torch.distributed.launch` passes `--local-rank`, which Megatron has only from 0.9. Use `torchrun`, which
passes neither. This is based on the source code of the parsers.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem
from cfgx.checks.rules.megatron._examples import script
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks.torch import LAUNCH_PASSES_HYPHENATED_RANK

_HINT = "Start the job with torchrun."


@megatron_rule(
    "error",
    Example("train.sh", script("", start="deepspeed --num_gpus 8"), script(""), "megatron@0.21.0"),
    settings=("--local-rank", "--local_rank"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    launch, torch = view.line.launch, view.args.draft.releases.get("torch")
    if launch is None or not view.args.parser_is_known or view.args.is_mds:
        return
    has_hyphen = view.does(megatron.LOCAL_RANK_HAS_HYPHEN)
    if launch.launcher == "deepspeed" and "no_local_rank" not in launch.options and has_hyphen:
        message = f"the deepspeed launcher adds --local_rank, which {view.title} knows only as --local-rank"
        yield Problem(message, launch.position, _HINT)
    passes = launch.launcher == "torch.distributed.launch" and "use_env" not in launch.options
    if passes and not has_hyphen and LAUNCH_PASSES_HYPHENATED_RANK.holds_in(torch):
        message = (
            f"from torch 2 on, torch.distributed.launch adds --local-rank, which {view.title} knows only as "
            "--local_rank"
        )
        yield Problem(message, launch.position, _HINT, severity="error" if torch else "warning")
