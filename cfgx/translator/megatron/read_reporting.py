"""How often a Megatron job logs, evaluates and saves, and where."""

from __future__ import annotations

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.data import place_value
from cfgx.translator.megatron.arguments import MegatronArguments

_COUNTS: dict[PlanKey, str] = {
    "run.log_interval": "--log-interval",
    "run.eval_interval": "--eval-interval",
    "run.eval_steps": "--eval-iters",
    "checkpoint.save_interval": "--save-interval",
}
_TEXTS: dict[PlanKey, str] = {
    "run.tensorboard": "--tensorboard-dir",
    "run.wandb_project": "--wandb-project",
    "run.wandb_name": "--wandb-exp-name",
    "checkpoint.folder": "--save",
    "checkpoint.load": "--load",
}


def read_reporting(args: MegatronArguments) -> None:
    draft = args.draft
    if args.hidden is not None:
        return
    for key, name in _COUNTS.items():
        count, least = args.value(name), 0 if key == "run.eval_steps" else 1
        if isinstance(count, Unknown) or (isinstance(count, int) and count >= least):
            draft.put(key, count, args.setting(name))
    for key, name in _TEXTS.items():
        flag = args.flag(name)
        if flag is None or (text := place_value(key, flag.words, flag.condition)) is None:
            continue
        if name != "--load":
            draft.put(key, text, args.setting(name))
        elif args.flag("--finetune"):  # it names the starting weights, which have a row of their own
            draft.put(key, text, how=name)
        else:
            draft.put(key, text, args.setting(name))
            draft.mark(args.setting(name), "outside", topic="state")
