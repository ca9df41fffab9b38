"""What entry.py can patch. Each name is an option of its template."""

TEMPLATE = "megatron/entry"

CURVE = "curve"
RAMP_CURVE = "ramp_curve"
DECAY_ALL = "decay_all"
DECAY_BY_NAME = "decay_by_name"
DECAY_MODE = "decay_mode"
PLAIN_INIT = "plain_init"
PATCHES = (CURVE, RAMP_CURVE, DECAY_ALL, DECAY_BY_NAME, DECAY_MODE, PLAIN_INIT)
