"""What only some releases of Megatron refuse. The rule that uses a name has the flags that it is about."""

from cfgx.frameworks.behaviour import Behaviour
from cfgx.frameworks.megatron import ForkBehaviour

CONFIRMED_IN_ONE_RELEASE = Behaviour("megatron", since="0.21.0", until="0.21.0")
"""For a refusal that is known of this release alone. Nothing is claimed of the others."""
ONLY_IN_DEEPSPEED_FORK = ForkBehaviour()

# The run and its schedule
CONSTANT_DECAY_REFUSES_EQUAL_ENDS = Behaviour("megatron", until="0.19.0")
EVAL_INTERVAL_IS_REQUIRED = Behaviour("megatron", since="0.16.0", until="0.19.0")

# Flags that exclude each other
RAMPUP_EXCLUDES_TRAIN_ITERS = Behaviour("megatron", until="0.17.0")
ONE_ACTIVATION_ONLY = Behaviour("megatron", since="0.5.0")
LATENT_ATTENTION_EXCLUDES_QUERY_GROUPS = Behaviour("megatron", since="0.16.0")
LATENT_ATTENTION_EXCLUDES_INTERLEAVED_ROPE = Behaviour("megatron", since="0.11.0")
CHUNK_SIZE_EXCLUDES_UNEVEN_STAGES = Behaviour("megatron", since="0.12.0")
ONE_DATA_SOURCE_ONLY = Behaviour("megatron", since="0.7.0")
SPLIT_EXCLUDES_SPLIT_PATHS = Behaviour("megatron", since="0.5.0")
DETERMINISM_EXCLUDES_FUSED_LOSS = Behaviour("megatron", since="0.9.0")
DETERMINISM_EXCLUDES_FLASH_ATTENTION = Behaviour("megatron", since="0.8.0", until="0.18.0")
ONE_CUDA_GRAPH_KIND_ONLY = Behaviour("megatron", since="0.14.0")
LEGACY_MODELS_EXCLUDE_CORE_FEATURES = Behaviour("megatron", since="0.9.0", until="0.17.0")
LOCAL_LAYERS_EXCLUDE_CONTEXT_PARALLEL = Behaviour("megatron", since="0.8.0")

# Flags that need another
TP_OVERLAP_NEEDS_SEQUENCE_PARALLEL = Behaviour("megatron", since="0.4.0")
MROPE_NEEDS_SECTIONS = Behaviour("megatron", since="0.12.0")
RELATIVE_POSITIONS_NEED_TRANSFORMER_ENGINE = Behaviour("megatron", since="0.12.0")
SQUARED_RELU_NEEDS_UNFUSED_BIAS = Behaviour("megatron", since="0.8.0")
INTERLEAVED_ROPE_NEEDS_NO_FUSION = Behaviour("megatron", since="0.6.0", until="0.12.0")
HIERARCHICAL_CONTEXT_NEEDS_SIZES = Behaviour("megatron", since="0.10.0")
DEFERRED_WGRAD_NEEDS_PIPELINE_AND_FUSION = Behaviour("megatron", since="0.6.0")
DELAYED_WGRAD_NEEDS_EXPERT_OVERLAP = Behaviour("megatron", since="0.15.0")
FINE_OFFLOAD_NEEDS_MODULES = Behaviour("megatron", since="0.16.0")
TOKENIZER_NEEDS_SIZE_OR_MODEL = Behaviour("megatron", since="23.04")
GPT2_TOKENIZER_NEEDS_FILES = Behaviour("megatron", until="0.14.0")
LEGACY_MODELS_NEED_TORCH_CHECKPOINTS = Behaviour("megatron", since="0.11.0", until="0.17.0")
SAVE_NEEDS_INTERVAL = Behaviour("megatron", until="0.19.0")

# Sizes and stages
SEQUENCE_MUST_FIT_ROTARY_POSITIONS = Behaviour("megatron", until="0.19.0")
EACH_TENSOR_RANK_NEEDS_A_QUERY_GROUP = Behaviour("megatron", until="0.15.0")
END_STAGE_NEEDS_A_LAYER = Behaviour("megatron", since="0.12.0")
CHUNKS_MUST_DIVIDE_A_STAGE = Behaviour("megatron", since="0.4.0")
INTERLEAVING_NEEDS_THREE_STAGES = Behaviour("megatron", until="0.7.0")
ONE_CHUNK_COUNTS_AS_INTERLEAVING = Behaviour("megatron", until="0.12.0")
LAYOUT_MUST_HOLD_MTP_LAYERS = Behaviour("megatron", since="0.15.0")

# Sharding and communication
FSDP_REFUSES_ONE_CONNECTION = Behaviour("megatron", since="0.12.0")
PARALLELISM_NEEDS_ONE_CONNECTION = Behaviour("megatron", since="23.04")
FSDP_NEEDS_OWN_CHECKPOINT_FORMAT = Behaviour("megatron", since="0.14.0")
CUSTOM_FSDP_NEEDS_DISTRIBUTED_OPTIMIZER = Behaviour("megatron", since="0.12.0", until="0.12.0")
GATHER_OVERLAP_NEEDS_SHARDING = Behaviour("megatron", since="0.4.0")
GATHER_OVERLAP_NEEDS_REDUCE_OVERLAP_WITHOUT_FSDP = Behaviour("megatron", since="0.5.0", until="0.17.0")
GATHER_OVERLAP_NEEDS_REDUCE_OVERLAP = Behaviour("megatron", since="0.18.0")

# Recompute
FULL_RECOMPUTE_NEEDS_METHOD = ForkBehaviour(Behaviour("megatron", since="0.4.0"))
DISTRIBUTED_ACTIVATIONS_NEED_CHECKPOINTING = ForkBehaviour(Behaviour("megatron", since="2.0", until="2.5"))
SELECTIVE_RECOMPUTE_EXCLUDES_METHOD = Behaviour("megatron", since="3.0")
DISTRIBUTED_ACTIVATIONS_EXCLUDE_SEQUENCE_PARALLEL = ForkBehaviour(Behaviour("megatron", since="0.4.0"))
EXPERT_RECOMPUTE_EXCLUDES_FULL = Behaviour("megatron", since="0.12.0")

# Precision
FP32_RESIDUAL_NEEDS_16_BITS = Behaviour("megatron", since="2.5")
FP8_GATHER_NEEDS_SHARDING = Behaviour("megatron", since="0.9.0")
FP8_GATHER_NEEDS_FP8 = Behaviour("megatron", since="0.12.0")
VALIDATES_PRECISION_AWARE_OPTIMIZER = Behaviour("megatron", since="0.11.0")
GROUPED_GEMM_NEEDS_BF16 = Behaviour("megatron", since="0.5.0", until="0.15.0")
BF16_END_LAYERS_EXCLUDE_DELAYED_SCALING = Behaviour("megatron", since="0.12.0")
EXPERT_PARALLEL_EXCLUDES_FP16 = Behaviour("megatron", since="0.4.0", until="0.15.0")

# Experts
EXPERT_PARALLEL_NEEDS_EXPERTS = Behaviour("megatron", since="0.4.0")
EXPERT_WIDTH_NEEDS_EXPERTS = Behaviour("megatron", since="0.13.0")
TOP_1_NEEDS_PRE_SOFTMAX = Behaviour("megatron", since="0.11.0")
SPLIT_EXPERTS_EXCLUDE_BIASES = Behaviour("megatron", since="0.15.0")
EXPERT_PARALLEL_NEEDS_SEQUENCE_PARALLEL = Behaviour("megatron", since="0.4.0")
EXPERTS_NEED_SEQUENCE_PARALLEL = Behaviour("megatron", since="0.5.0")
