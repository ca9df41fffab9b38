"""The written Python files, and what entry.py can patch. Each patch is an option of its template."""

TRAIN_TEMPLATE = "pretrain/train"

TEMPLATE = "megatron/entry"

CURVE = "curve"
RAMP_CURVE = "ramp_curve"
DECAY_ALL = "decay_all"
DECAY_BY_NAME = "decay_by_name"
DECAY_MODE = "decay_mode"
PLAIN_INIT = "plain_init"
PATCHES = (CURVE, RAMP_CURVE, DECAY_ALL, DECAY_BY_NAME, DECAY_MODE, PLAIN_INIT)
