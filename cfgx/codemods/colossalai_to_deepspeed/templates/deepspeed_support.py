"""What ColossalAI did for this job and DeepSpeed leaves to the script."""

from ...shared.templates.arguments import get_default_parser  # noqa: F401
from ...shared.templates.schedules import (  # noqa: F401
    cosine_warmup_lr,
    flat_annealing_lr,
    flat_annealing_warmup_lr,
    linear_warmup_lr,
    multi_step_warmup_lr,
    one_cycle_lr,
    polynomial_lr,
    polynomial_warmup_lr,
)
from .booster import Booster, FP16TorchMixedPrecision  # noqa: F401
from .checkpoints import GeneralCheckpointIO, load_model, save_model  # noqa: F401
from .models import GeminiDDP, ModelWrapper, broadcast_buffers, prepare_model  # noqa: F401
from .optimizer import HybridAdam, OptimizerWrapper  # noqa: F401
from .plugins import (  # noqa: F401
    DPPluginBase,
    GeminiPlugin,
    HybridParallelPlugin,
    LowLevelZeroPlugin,
    MoeHybridParallelPlugin,
    Plugin,
    TorchDDPPlugin,
    TorchFSDPPlugin,
)
from .ranks import (  # noqa: F401
    DistCoordinator,
    DistributedLogger,
    LazyInitContext,
    ProcessGroupMesh,
    disable_existing_loggers,
    get_accelerator,
    get_current_device,
    get_dist_logger,
    launch,
    launch_from_openmpi,
    launch_from_slurm,
    launch_from_torch,
    not_migrated,
    prepare_dataloader,
    set_seed,
)
from .unused_layers import UnusedLayers  # noqa: F401
