"""How PaddleNLP's releases differ. When each argument came and went is in the key table."""

from cfgx.frameworks.behaviour import Behaviour

EVERY_SCHEDULE_READS_DECAY_STEPS = Behaviour("paddle", since="2.8.1")
"""Before, only the pretraining programs' own annealed schedules ended at `decay_steps`."""
