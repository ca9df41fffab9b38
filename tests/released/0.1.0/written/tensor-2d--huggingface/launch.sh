#!/bin/bash
# Trains with the Hugging Face Trainer and DeepSpeed. The global batch is 1 x 1 x 4 ranks.
# TRAIN_SCRIPT parses TrainingArguments and builds the Trainer; its own flags go after launch.sh.
set -eu

HERE=$(dirname "$0")
TRAIN_SCRIPT=${TRAIN_SCRIPT:-train.py}
NNODES=1
GPUS_PER_NODE=4

BATCH_ARGS=(
    --per_device_train_batch_size 1
    --gradient_accumulation_steps 1
)

OPTIMIZER_ARGS=(
    --optim adamw_torch
    --learning_rate 2.5e-4
    --weight_decay 0.02
    --adam_beta1 0.9
    --adam_beta2 0.999
    --adam_epsilon 1e-8
    --max_grad_norm 1.0
)

SCHEDULE_ARGS=(
    --max_steps 1200
)

MEMORY_ARGS=(
    --deepspeed "$HERE/ds_config.json"
    --fp16
)

OTHER_ARGS=(
    --output_dir "${OUTPUT_DIR:-output}"
    --do_train
)

torchrun \
    --nnodes "$NNODES" --nproc_per_node "$GPUS_PER_NODE" \
    --node_rank "${NODE_RANK:-0}" \
    --master_addr "${MASTER_ADDR:-localhost}" --master_port "${MASTER_PORT:-29500}" \
    "$HERE/entry.py" "$TRAIN_SCRIPT" \
    "${BATCH_ARGS[@]}" \
    "${OPTIMIZER_ARGS[@]}" \
    "${SCHEDULE_ARGS[@]}" \
    "${MEMORY_ARGS[@]}" \
    "${OTHER_ARGS[@]}" \
    "$@"

# Left for you to carry over:
#   torchrun ranks 8: the Trainer's arguments do not split a model's layers, and the batch fills
#     only 4 ranks; the ranks now divide by 4
#   parallel.tensor.size 8: the Trainer's arguments do not split a model's layers, so each rank runs
#     all of them and needs more memory
#   parallel.tensor.mode 2.5d: huggingface has no counterpart of parallel.tensor_mode; speed and
#     memory will differ
#   parallel.tensor.depth 2: huggingface has no counterpart of parallel.tensor_mode; speed and
#     memory will differ
#   parallel.data 1: the Trainer's arguments do not split a model's layers, so there are 4
#     data-parallel ranks
#   sharding.stage 0: 16-bit training at stage 0 is defective in DeepSpeed, so stage 1 is used; it
#     trains the same
