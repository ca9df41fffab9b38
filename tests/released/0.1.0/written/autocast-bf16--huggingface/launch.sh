#!/bin/bash
# Trains with the Hugging Face Trainer and DDP. The global batch is 2 x 4 x 8 ranks.
# TRAIN_SCRIPT parses TrainingArguments and builds the Trainer; its own flags go after launch.sh.
set -eu

HERE=$(dirname "$0")
TRAIN_SCRIPT=${TRAIN_SCRIPT:-run_clm.py}
NNODES=1
GPUS_PER_NODE=8

BATCH_ARGS=(
    --per_device_train_batch_size 2
    --gradient_accumulation_steps 4
    --average_tokens_across_devices true
)

OPTIMIZER_ARGS=(
    --optim adamw_torch
    --learning_rate 2e-5
    --weight_decay 0.0
    --adam_beta1 0.9
    --adam_beta2 0.999
    --adam_epsilon 1e-8
    --max_grad_norm "${MAX_GRAD_NORM:?the source does not settle it}"
)

SCHEDULE_ARGS=(
    --num_train_epochs 3
    --lr_scheduler_type constant
)

MEMORY_ARGS=(
    --bf16
)

OTHER_ARGS=(
    --seed 42
    --do_train
    --output_dir out
    --model_name_or_path base
    --dataset_name text
)

torchrun \
    --nnodes "$NNODES" --nproc_per_node "$GPUS_PER_NODE" \
    --node_rank "${NODE_RANK:-0}" \
    --master_addr "${MASTER_ADDR:-localhost}" --master_port "${MASTER_PORT:-29500}" \
    "$TRAIN_SCRIPT" \
    "${BATCH_ARGS[@]}" \
    "${OPTIMIZER_ARGS[@]}" \
    "${SCHEDULE_ARGS[@]}" \
    "${MEMORY_ARGS[@]}" \
    "${OTHER_ARGS[@]}" \
    "$@"
