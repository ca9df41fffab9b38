#!/bin/bash
# Trains with the Hugging Face Trainer and DeepSpeed. The global batch is 2 x 4 x 8 ranks.
# TRAIN_SCRIPT parses TrainingArguments and builds the Trainer; its own flags go after launch.sh.
set -eu

HERE=$(dirname "$0")
TRAIN_SCRIPT=${TRAIN_SCRIPT:-train.py}
NNODES=1
GPUS_PER_NODE=8

BATCH_ARGS=(
    --per_device_train_batch_size 2
    --gradient_accumulation_steps 4
)

OPTIMIZER_ARGS=(
    --optim adamw_torch
    --learning_rate 4e-4
    --weight_decay 0.05
    --adam_beta1 0.9
    --adam_beta2 0.98
    --adam_epsilon 1e-8
    --max_grad_norm 0.5
)

SCHEDULE_ARGS=(
    --max_steps 1200
    --warmup_steps 40
)

MEMORY_ARGS=(
    --deepspeed "$HERE/ds_config.json"
    --bf16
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
#   zero_optimization.stage 0: deepspeed 0.20.3; 16-bit training at stage 0 is defective in
#     DeepSpeed, so stage 1 is used; it trains the same
