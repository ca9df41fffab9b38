"""How DeepSpeed's releases differ. When each key of its config came and went is in the key table."""

from typing import NamedTuple

from cfgx.frameworks.behaviour import Behaviour

_NAME = "deepspeed"

# Schedulers

WARMUP_TYPE_IS_CHOSEN = Behaviour(_NAME, since="0.5.7")
CLIENT_SCHEDULER_WINS = Behaviour(_NAME, since="0.14.5")
"""The scheduler that the script passes beats the config's section. Before, the section won."""
SCHEDULER_SETS_FIRST_RATE = Behaviour(_NAME, since="0.15.3")
"""Before, a warm-up scheduler left the first step at the optimizer's own learning rate."""
WARMUP_PEAK_IS_OPTIMIZER_RATE = Behaviour(_NAME, since="0.17.2")
"""`WarmupLR` without `warmup_max_lr` rises to the optimizer's learning rate. Before, it rose to 0.001."""
COSINE_STOPS_AT_END = Behaviour(_NAME, since="0.19.3")
"""Before, `WarmupCosineLR` rose again after `total_num_steps`."""
CHECKS_WARMUP_STEPS = Behaviour(_NAME, since="0.19.3")
CHECKS_RANGE_TEST_STEPS = Behaviour(_NAME, since="0.19.4")
CHECKS_CYCLE_STEPS = Behaviour(_NAME, since="0.19.4")

# Optimizers and clipping

ZERO_ACCEPTS_ADAGRAD = Behaviour(_NAME, since="0.9.2")
OPTIMIZER_CLASSES_ARE_KNOWN = Behaviour(_NAME, since="0.11.0")
"""The class that `optimizer.type` builds has the arguments that the key table of torch gives for it."""
MUON_EXCLUDES_REDUCE_SCATTER = Behaviour(_NAME, since="0.18.9")
"""At stage 3."""
ADAM_TAKES_FP32_STATES = Behaviour(_NAME, since="0.19.1")
CLIPS_BY_DEFAULT = Behaviour(_NAME, since="0.19.3")
"""`gradient_clipping` is 1.0 unless it is set. Before, it was off."""
CPU_ADAM_REFUSES_AMSGRAD = Behaviour(_NAME, since="0.20.3")

# Precision

HUGE_INITIAL_LOSS_SCALE = Behaviour(_NAME, until="0.7.7")
HAS_HALF_MASTER_WEIGHTS = Behaviour(_NAME, since="0.5.0")
HAS_BF16 = Behaviour(_NAME, since="0.5.5")
HAS_DATA_TYPES = Behaviour(_NAME, since="0.7.6")
COMMUNICATION_TYPE_IS_SPELLED_BF16 = Behaviour(_NAME, since="0.14.1")
"""Before, `communication_data_type` spelled it `bfp16`."""
READS_DISABLED_PRECISION = Behaviour(_NAME, since="0.17.1")
"""The keys of the `fp16` and `bf16` sections take effect even where the section is not enabled."""
HAS_TORCH_AUTOCAST = Behaviour(_NAME, since="0.17.2")
DISABLES_OUTER_AUTOCAST = Behaviour(_NAME, since="0.17.6")
"""The engine turns off an autocast that is entered outside it."""
HALF_MASTER_WEIGHTS_AT_ANY_STAGE = Behaviour(_NAME, since="0.18.3")
"""At any stage from 1. Before, only at stage 2."""
FP32_ACCUMULATION_NEEDS_ZERO = Behaviour(_NAME, since="0.18.3")
"""Of a bf16 model's gradients."""
HALF_PRECISION_FAULTY_WITHOUT_ZERO = Behaviour(_NAME, since="0.18.3")
CHECKS_LOSS_SCALE = Behaviour(_NAME, since="0.18.8")
CHECKS_PARAMETER_DTYPE = Behaviour(_NAME, since="0.19.2")
CHECKS_DYNAMIC_LOSS_SCALE = Behaviour(_NAME, since="0.19.3")
"""Its window and its minimum must be above 0, and neither they nor the scale may be a boolean."""
WRAPS_BF16_OPTIMIZER = Behaviour(_NAME, since="0.20.3")
"""Without ZeRO too. Several earlier releases left the optimizer bare."""
HAS_APEX_AMP = Behaviour(_NAME, before="0.20.3")

# ZeRO and offload

NEEDS_EVEN_ALLGATHER_BUCKET = Behaviour(_NAME, since="0.5.2")
OFFLOAD_NEEDS_DEVICE = Behaviour(_NAME, since="0.5.7")
"""An offload section without `device` offloads nothing."""
REFUSES_LEGACY_STAGE_1 = Behaviour(_NAME, since="0.5.9")
STAGE_1_REFUSES_PRESCALING = Behaviour(_NAME, since="0.5.9", before="0.13.0")
HAS_GATHER_16BIT_WEIGHTS = Behaviour(_NAME, since="0.6.0")
REFUSES_OLD_AND_NEW_KEY = Behaviour(_NAME, since="0.7.0")
IGNORES_OLD_PIN_MEMORY = Behaviour(_NAME, since="0.7.0")
"""`cpu_offload_use_pin_memory` is accepted, and never read."""
OFFLOAD_NEEDS_CPU_OPTIMIZER = Behaviour(_NAME, since="0.8.3")
HAS_PARTIAL_OFFLOAD = Behaviour(_NAME, since="0.12.3")
SHARDED_GRADIENTS_REFUSE_NO_SYNC = Behaviour(_NAME, since="0.16.0")
HAS_ALLREDUCE_OP = Behaviour(_NAME, since="0.20.3")

# The config and the engine

CHECKS_PROFILER_SWITCHES = Behaviour(_NAME, since="0.5.7")
REFUSES_TWO_CONFIGS = Behaviour(_NAME, since="0.9.0")
"""One from `config` and one from `args.deepspeed_config`."""
VALIDATES_TYPES_STRICTLY = Behaviour(_NAME, since="0.15.0")
"""Its validated sections no longer cut a fraction off a number, or make text of one."""
HAS_AUTOTP_TRAINING = Behaviour(_NAME, since="0.16.4")
FOLLOWS_PLAIN_BACKWARD = Behaviour(_NAME, since="0.18.3")
"""The engine reduces the gradients of `loss.backward()` as it does those of `engine.backward(loss)`."""
HAS_UNMANAGED_ACCUMULATION = Behaviour(_NAME, since="0.19.5")
"""`managed_gradient_accumulation` can leave the accumulation to the loop."""
KEYS_ARE_NOT_SAMPLED = Behaviour(_NAME, since="0.19.6", before="0.20.3")
"""These releases lie between two that the key table samples, so they may have the later one's keys."""
CHECKS_POSITIVE_SIZES = Behaviour(_NAME, since="0.20.3")
REFUSES_REMOVED_KEYS = Behaviour(_NAME, since="0.20.3")

INITIALIZE_KEYWORDS = {
    "args": Behaviour(_NAME, since="0.3.0"),
    "model": Behaviour(_NAME, since="0.3.0"),
    "optimizer": Behaviour(_NAME, since="0.3.0"),
    "model_parameters": Behaviour(_NAME, since="0.3.0"),
    "training_data": Behaviour(_NAME, since="0.3.0"),
    "lr_scheduler": Behaviour(_NAME, since="0.3.0"),
    "mpu": Behaviour(_NAME, since="0.3.0"),
    "dist_init_required": Behaviour(_NAME, since="0.3.0"),
    "collate_fn": Behaviour(_NAME, since="0.3.0"),
    "config_params": Behaviour(_NAME, since="0.3.0"),
    "config": Behaviour(_NAME, since="0.3.16"),
    "distributed_port": Behaviour(_NAME, since="0.14.1"),
    "mesh_param": Behaviour(_NAME, since="0.15.0"),
}
"""The keywords of `deepspeed.initialize`, and the releases that take each."""


class Importable(NamedTuple):
    """The releases that have a module or a name of the package."""

    first: str
    last: str | None = None
    successor: str | None = None
    """What took its place."""


_STAGES = "deepspeed.runtime.zero.stage_1_and_2"
IMPORTABLES = {
    "compression": Importable("0.7.0", "0.19.5"),
    "elasticity": Importable("0.3.9", "0.19.5"),
    "nebula": Importable("0.7.0", "0.19.5"),
    "ops.sparse_attention": Importable("0.3.0", "0.19.5"),
    "pt": Importable("0.3.0", "0.5.6", "deepspeed.runtime"),
    "runtime.comm.nccl": Importable("0.3.14", "0.19.5"),
    "runtime.csr_tensor": Importable("0.3.0", "0.5.4", "deepspeed.runtime.sparse_tensor"),
    "runtime.eigenvalue": Importable("0.4.0", "0.19.5"),
    "runtime.fp16.onebit": Importable("0.3.14", "0.19.5"),
    "runtime.fp16.onebit_adam": Importable("0.3.0", "0.3.13"),
    "runtime.progressive_layer_drop": Importable("0.3.1", "0.19.5"),
    "runtime.quantize": Importable("0.4.0", "0.19.5"),
    "runtime.utils.get_grad_norm": Importable("0.3.0", "0.14.1", "engine.get_global_grad_norm()"),
    "runtime.zero.constants": Importable("0.3.0", "0.6.7", "deepspeed.runtime.zero.config"),
    "runtime.zero.mics": Importable("0.9.2", "0.19.5"),
    "runtime.zero.offload_constants": Importable("0.3.15", "0.6.7", "deepspeed.runtime.zero.offload_config"),
    "runtime.zero.stage1": Importable("0.3.0", "0.5.8", _STAGES),
    "runtime.zero.stage2": Importable("0.3.0", "0.5.8", _STAGES),
    "utils.distributed": Importable("0.3.9", "0.6.5", "deepspeed.comm"),
    "comm": Importable("0.6.6"),
    "get_accelerator": Importable("0.9.1"),
    "linear": Importable("0.14.2"),
    "moe": Importable("0.5.0"),
    "ops.lion": Importable("0.11.0"),
    "runtime.lr_schedules.WarmupCosineLR": Importable("0.12.3"),
    "runtime.zero.stage_1_and_2": Importable("0.5.9"),
    "sequence": Importable("0.10.2"),
    "utils.safe_get_full_grad": Importable("0.8.2"),
    "utils.set_z3_leaf_modules": Importable("0.13.0"),
}
"""What came or went, by its path below `deepspeed`."""
