"""The constants that writers assign, and how one is read from the environment."""

import json
import os
from typing import Literal

from cfgx.codegen.marks import inline

WORLD_SIZE: int
TENSOR_PARALLEL: int
PIPELINE_PARALLEL: int
MICRO_BATCH: int
ACCUMULATION: int
BATCH_RAMP: list[tuple[int, int]]
FINAL_BATCH: int
GLOBAL_BATCH: int
TRAIN_STEPS: int
SEED: int
SEQ_LENGTH: int
VOCAB_SIZE: int
PRECISION: str
PRETRAINED_MODEL: str
RECOMPUTE: bool
CLIP_NORM: float
LEARNING_RATE: float
DECOUPLED_DECAY: bool
NO_DECAY: list[str]
MEGATRON_RELEASE: str

DATA_SEED: int
PLANNED_SAMPLES: int
BLEND_SURPLUS: float
SHUFFLE_MICRO_BATCH: int
SHUFFLE_RANKS: int
TOKENIZER_TYPE: str
TOKENIZER_OPTIONS: list[tuple[str, object]]
EOD_MASK_LOSS: bool
RESET_POSITION_IDS: bool
RESET_ATTENTION_MASK: bool
ATTENTION_DTYPE: str

STEPS_PER_EPOCH: int
FIRST_LR: float
START_LR: float
WARMUP_START: float
WARMUP_END: float
DECAY_START: float
DECAY_END: float
MIN_LR: float
LOWEST_LR: float
DECAY_GAIN: float
DECAY_POWER: float
DECAY_FACTOR: float
MILESTONES: list[float]
DECAY_PERIOD: float

UNKNOWN_IN_CONFIG: list[str]
LOG_INTERVAL: int
EVAL_INTERVAL: int
EVAL_STEPS: int
SAVE_INTERVAL: int
TENSORBOARD: str
WANDB_PROJECT: str
WANDB_NAME: str
SOURCE_FOLDERS: list[str]


class When:
    input_kind: Literal["str", "int", "float", "switch", "words", "json"]


class Hole:
    variable: str


@inline
def required_input():
    if When.input_kind == "int":
        return int(os.environ[Hole.variable])
    if When.input_kind == "float":
        return float(os.environ[Hole.variable])
    if When.input_kind == "switch":
        return bool(int(os.environ[Hole.variable]))
    if When.input_kind == "words":
        return os.environ[Hole.variable].split()
    if When.input_kind == "json":
        return json.loads(os.environ[Hole.variable])
    return os.environ[Hole.variable]
