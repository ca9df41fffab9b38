#!/bin/bash
# For megatron-core 0.21.0. Run it from the folder that holds pretrain_gpt.py.
# Global batch 32 = micro batch 2 x accumulation 2 x 8 data-parallel ranks.
set -e

NNODES=1
GPUS_PER_NODE=8

MODEL_ARGS=(
    --num-layers 4
    --hidden-size 64
    --ffn-hidden-size 256
    --num-attention-heads 4
    --max-position-embeddings 64
    --seq-length 64
    --position-embedding-type learned_absolute
    --norm-epsilon 1e-5
    --init-method-std 0.02
    --hidden-dropout 0.1
    --attention-dropout 0.1
    --vocab-size 512
    --padded-vocab-size 512
)

PARALLEL_ARGS=(
    --tensor-model-parallel-size 1
    --pipeline-model-parallel-size 1
)

TRAINING_ARGS=(
    --micro-batch-size 2
    --global-batch-size 32
    --seed 1234
    --optimizer adam
    --lr 1e-3
    --adam-beta1 0.9
    --adam-beta2 0.999
    --adam-eps 1e-8
    --weight-decay 0.01
    --clip-grad 1.0
    --train-iters 100
)

SCHEDULE_ARGS=(
    --lr-decay-style constant  # entry.py replaces the curve
)

PRECISION_ARGS=(
    --bf16
)

DATA_ARGS=(
    --data-path "${DATA_PATH:?the prefix of the preprocessed .bin and .idx files}"
    --split 100,0,0
    --eval-iters 0
    --tokenizer-type HuggingFaceTokenizer
    --tokenizer-model "${TOKENIZER_MODEL:?a Hugging Face name or folder}"
)

torchrun \
    --nnodes "$NNODES" --nproc_per_node "$GPUS_PER_NODE" \
    --node_rank "${NODE_RANK:-0}" \
    --master_addr "${MASTER_ADDR:-localhost}" --master_port "${MASTER_PORT:-29500}" \
    "$(dirname "$0")/entry.py" pretrain_gpt.py \
    "${MODEL_ARGS[@]}" \
    "${PARALLEL_ARGS[@]}" \
    "${TRAINING_ARGS[@]}" \
    "${SCHEDULE_ARGS[@]}" \
    "${PRECISION_ARGS[@]}" \
    "${DATA_ARGS[@]}"
