"""Paddle on one CPU rank.

The Trainer is PaddleNLP's own. The pretraining programs are in no package, so `programs` sets Paddle and
PaddleNLP's schedulers up as their source does.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..protocol import CannotRun, Facts, RealScheduler
from ..trace import Trace

if TYPE_CHECKING:
    from cfgx.translator.paddle.driver_input import PaddleInput


def prepare(device: str) -> None:
    os.environ["PPNLP_HOME"] = os.path.join(os.environ["CFGX_RUN_FOLDER"], "paddlenlp")
    import_module("sentencepiece")  # loaded after Paddle, PaddleNLP's compiled dependencies corrupt the heap
    paddle = import_module("paddle")
    paddle.disable_signal_handler()
    paddle.set_device("cpu")
    import_module("paddlenlp.trainer")


def _runner(native: PaddleInput) -> Any:
    by_flags = native["program"].startswith(("ernie", "gpt"))
    return import_module(".programs" if by_flags else ".trainer", __name__)


def full_size(native: PaddleInput) -> tuple[Facts, RealScheduler | None]:
    facts, optimizer, advance = _runner(native).full_size(native)
    facts.optimizer, facts.optimizer_class, facts.decoupled = "adam", type(optimizer).__name__, True
    facts.betas, facts.eps = [optimizer._beta1, optimizer._beta2], optimizer._epsilon
    facts.weight_decay = optimizer._weight_decay
    facts.clip_norm = optimizer._grad_clip.clip_norm if optimizer._grad_clip else 0.0
    facts.unknown = list(native.get("unknown", ())) + facts.unknown
    return facts, RealScheduler(optimizer.get_lr, advance)


def miniature(run: Trace) -> None:
    if run.mini.dtype != "fp32":
        raise CannotRun("Paddle's mixed precision does nothing on a CPU, so only its fp32 run is compared")
    _runner(run.native).miniature(run)
