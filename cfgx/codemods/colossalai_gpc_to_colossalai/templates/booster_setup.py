"""What the job needs to train from its gpc config file on today's ColossalAI."""

from ...shared.templates.arguments import get_default_parser  # noqa: F401
from .boosting import ConfiguredBooster, job_config, load_config  # noqa: F401
from .engine import Engine, initialize  # noqa: F401
from .hooks import (  # noqa: F401
    AccuracyHook,
    BaseHook,
    LogMemoryByEpochHook,
    LogMetricByEpochHook,
    LogMetricByStepHook,
    LogTimingByEpochHook,
    LossHook,
    LRSchedulerHook,
    SaveCheckpointHook,
    TensorboardHook,
    ThroughputHook,
    hooks,
)
from .legacy import fix_legacy_engine  # noqa: F401
from .trainer import Trainer  # noqa: F401
from .utilities import (  # noqa: F401
    Accuracy,
    CrossEntropyLoss,
    barrier_context,
    calc_acc,
    get_dataloader,
    load_checkpoint,
    print_rank_0,
    save_checkpoint,
)
