#!/bin/bash
# For megatron-core 0.21.0. Run it from the folder that holds pretrain_gpt.py.
# Global batch 64 = micro batch 2 x accumulation 4 x 8 data-parallel ranks.
set -e

NNODES=1
GPUS_PER_NODE=8

MODEL_ARGS=(
    --num-layers 32
    --hidden-size 4096
    --ffn-hidden-size 10880
    --num-attention-heads 32
    --max-position-embeddings 2048
    --seq-length 2048
    --swiglu
    --normalization RMSNorm
    --position-embedding-type rope
    --rotary-base 10000
    --untie-embeddings-and-output-weights
    --disable-bias-linear
    --norm-epsilon 1e-5
    --init-method-std 0.02
    --hidden-dropout 0.0
    --attention-dropout 0.1
    --vocab-size 32000
    --padded-vocab-size 32000
)

PARALLEL_ARGS=(
    --tensor-model-parallel-size 1
    --pipeline-model-parallel-size 1
)

TRAINING_ARGS=(
    --micro-batch-size 2
    --global-batch-size 64
    --seed 1234
    --optimizer adam
    --lr 3e-4
    --adam-beta1 0.9
    --adam-beta2 0.95
    --adam-eps 1e-8
    --weight-decay 0.1
    --clip-grad 1.0
    --train-iters 1200
)

SCHEDULE_ARGS=(
    --lr-decay-style cosine
    --lr-warmup-iters 50
    --lr-decay-iters 1200
    --min-lr 3e-5
)

DATA_ARGS=(
    --tokenizer-type NullTokenizer
    --mock-data
)

torchrun \
    --nnodes "$NNODES" --nproc_per_node "$GPUS_PER_NODE" \
    --node_rank "${NODE_RANK:-0}" \
    --master_addr "${MASTER_ADDR:-localhost}" --master_port "${MASTER_PORT:-29500}" \
    pretrain_gpt.py \
    "${MODEL_ARGS[@]}" \
    "${PARALLEL_ARGS[@]}" \
    "${TRAINING_ARGS[@]}" \
    "${SCHEDULE_ARGS[@]}" \
    "${DATA_ARGS[@]}"
