"""Which program reads the arguments. The same flags mean different things to each."""

from __future__ import annotations

import posixpath
import re
from typing import Literal

from cfgx.translator.paddle import is_trainer
from cfgx.translator.paddle.command_line import FORMERS_CLI, PaddleCommandLine
from cfgx.translator.paddle.script import PaddleScript

PaddleProgram = Literal[
    "ernie-static", "ernie-dynamic", "gpt-static", "gpt-dynamic", "gpt-hybrid",
    "trainer", "trainer-pretraining", "trainer-encoder", "formers", "formers-cli",
]  # fmt: skip

TITLES: dict[PaddleProgram, str] = {
    "ernie-static": "ERNIE's run_pretrain_static.py",
    "ernie-dynamic": "ERNIE's run_pretrain.py",
    "gpt-static": "GPT's run_pretrain_static.py",
    "gpt-dynamic": "GPT's data-parallel run_pretrain.py",
    "gpt-hybrid": "GPT-3's hybrid-parallel run_pretrain.py",
    "trainer": "PaddleNLP's Trainer",
    "trainer-pretraining": "PaddleNLP's run_pretrain.py for language models",
    "trainer-encoder": "PaddleNLP's run_pretrain_trainer.py for ERNIE and T5",
    "formers": "PaddleFormers' Trainer",
    "formers-cli": "paddleformers-cli",
}
_FORMERS_NAMES = {
    "sharding_parallel_size", "tensor_model_parallel_size", "pipeline_model_parallel_size",
    "recompute_method", "recompute_num_layers", "expert_model_parallel_size", "tensorwise_offload_optimizer",
    "min_lr",    "save_checkpoint_format",
}  # fmt: skip
_CLI_NAMES = {"stage", "compute_type", "train_dataset_prob"}
_HYBRID_NAMES = {"local_batch_size", "sharding_stage", "use_pure_fp16", "sharding_offload"}


def choose_program(line: PaddleCommandLine, script: PaddleScript, release: str | None) -> PaddleProgram:
    """`release` is the pinned one, if any."""
    stated = {each.name: " ".join(map(str, each.values)).lower() for each in line.arguments}
    names = set(stated)
    file_name = posixpath.basename(line.launch.script.shown) if line.launch else ""
    model = stated.get("model_type") or stated.get("model_name_or_path", "")
    alone = line.launch is None and line.script is not None
    if alone or not is_trainer(names):
        static = "enable_static" in script.text if script.text else "static" in file_name or not file_name
        if not re.search(r"gpt|cpm", model) and not names & _HYBRID_NAMES:
            return "ernie-static" if static or alone else "ernie-dynamic"
        hybrid = "local_batch_size" in script.text if script.text else names & {"mp_degree", "pp_degree"}
        if names & _HYBRID_NAMES or (hybrid and not static):
            return "gpt-hybrid"
        return "gpt-static" if static else "gpt-dynamic"
    if (line.launch and line.launch.launcher == FORMERS_CLI) or len(names & _CLI_NAMES) > 1:
        return "formers-cli"
    by_names = release is None and names & _FORMERS_NAMES and "paddlenlp" not in script.text
    if release == "formers" or "paddleformers" in script.text or by_names:
        return "formers"
    if "Trainer" in script.text:
        if "AnnealingWithWarmupDecay" not in script.text:
            return "trainer"
        return "trainer-pretraining" if "CosineAnnealing" in script.text else "trainer-encoder"
    if "min_learning_rate" in names or ("input_dir" in names and ("pretrain" in file_name or not file_name)):
        return "trainer-encoder" if re.match(r"ernie(?!-3\.5|-?4)|bert|t5", model) else "trainer-pretraining"
    return "trainer"


def release_of(program: PaddleProgram, pinned: str | None) -> str | None:
    """The column of the key table that holds the program's defaults."""
    family = program.partition("-")[0]
    return pinned if family == "trainer" else family
