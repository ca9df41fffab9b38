"""What the Trainer does differently from release to release of Transformers."""

from cfgx.frameworks.behaviour import Behaviour

# Arguments
HAS_EVAL_STRATEGY = Behaviour("huggingface", since="4.41")
"""Before, it is spelled `evaluation_strategy`."""
AVERAGES_OVER_STEP_LABELS = Behaviour("huggingface", since="4.46")
"""The loss is divided by the labels of a whole step. Before, each micro-batch takes its own mean."""
TAKES_SHIFT_LABELS = Behaviour("huggingface", since="4.51")
"""The loss of a causal LM takes `shift_labels` in place of `labels`."""
COUNTS_SHORT_LAST_STEP = Behaviour("huggingface", since="4.52")
"""The micro-batches that are left at the end of an epoch count as a step in the length of the run."""

# Resuming
RESUMES_BATCH_SIZE = Behaviour("huggingface", since="4.36", before="5.2")
"""A resume takes the micro batch from trainer_state.json. Since, only `auto_find_batch_size` does that."""

# The optimizer
DECAYS_SOME_NORMS = Behaviour("huggingface", before="4.53")
"""An RMSNorm called `norm` or `q_norm` is decayed, but for Llama's."""
HAS_DECAY_NAMES_METHOD = Behaviour("huggingface", since="4.36")
"""A subclass can choose what is decayed, by `get_decay_parameter_names`."""
SGD_AND_ADAGRAD_READ_OPTIM_ARGS = Behaviour("huggingface", since="5.10")

# The schedule
PREPARES_BEFORE_SCHEDULER = Behaviour("huggingface", since="5.27")
"""`create_scheduler` runs once the engine has the model and the optimizer, and before a checkpoint is
loaded. Earlier releases were not checked."""
HAS_SCHEDULER_KWARGS = Behaviour("huggingface", since="4.36")
CHECKS_EVAL_DATASET_FIRST = Behaviour("huggingface", since="4.47")
"""Before, a missing `eval_dataset` may be noticed only at the first evaluation."""
REFUSES_NEGATIVE_WARMUP = Behaviour("huggingface", since="4.45")
WSD_WARMS_UP_FROM_FLOOR = Behaviour("huggingface", since="4.49")
"""Before, the warm-up of `warmup_stable_decay` starts at 0."""
WARMUP_STEPS_TAKES_SHARE = Behaviour("huggingface", since="5.0")
"""A value below 1 is a share of the run. Before, `warmup_ratio` says that."""

# DeepSpeed
STARTS_DEEPSPEED_BY_ACCELERATE = Behaviour("huggingface", since="4.31")
DIVIDES_LOSS_AGAIN_ON_DEEPSPEED = Behaviour("huggingface", since="4.46.2", before="4.49")
"""DeepSpeed divides by the accumulation count a loss that is already a mean over the whole step."""
FILLS_AMP_SECTION = Behaviour("huggingface", before="5.0")
FILLS_ONE_WARMUP_STEP_AT_LEAST = Behaviour("huggingface", since="5.20")
DRAWS_ZERO3_WEIGHTS_WHOLE = Behaviour("huggingface", since="5.27")
"""Under `zero.Init` each module is gathered with its children, and then given its first weights. Earlier
releases of Transformers 5 were not checked."""

# FSDP
REACHES_FSDP2 = Behaviour("huggingface", since="5.0")
"""By `version` in `fsdp_config`. Before, the Trainer's arguments reach only FSDP1."""
FSDP_CONFIG_CHOOSES_SHARDING = Behaviour("huggingface", since="5.0")
"""Before, `fsdp_config` cannot change what `--fsdp` says."""
FSDP2_BY_DEFAULT = Behaviour("huggingface", since="5.10")
FSDP2_RESHARDS_BY_DEFAULT = Behaviour("huggingface", since="5.10")
FSDP_CONFIG_CHOOSES_OFFLOAD = Behaviour("huggingface", since="5.10")
FSDP_IS_A_SWITCH = Behaviour("huggingface", since="5.27")
"""Before, `--fsdp` takes a list of options."""
