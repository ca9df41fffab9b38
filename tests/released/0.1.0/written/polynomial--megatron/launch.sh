#!/bin/bash
# For megatron-core 0.21.0. Run it from the folder that holds pretrain_gpt.py.
# Global batch 64 = micro batch 2 x accumulation 4 x 8 data-parallel ranks.
set -e

NNODES=1
GPUS_PER_NODE=8

MODEL_ARGS=(
    --num-layers "${NUM_LAYERS:?the source does not settle it}"
    --hidden-size "${HIDDEN_SIZE:?the source does not settle it}"
    --ffn-hidden-size "${FFN_HIDDEN_SIZE:?the source does not settle it}"
    --num-attention-heads "${NUM_ATTENTION_HEADS:?the source does not settle it}"
    --max-position-embeddings "${MAX_POSITION_EMBEDDINGS:?the source does not settle it}"
    --seq-length "${SEQ_LENGTH:?the source does not settle it}"
    ${ARCHITECTURE_FLAGS?flags for activation, norm, positions, tying and biases, or empty for a GPT-2}
    --hidden-dropout "${HIDDEN_DROPOUT:?the source does not settle it}"
    --attention-dropout "${ATTENTION_DROPOUT:?the source does not settle it}"
)

PARALLEL_ARGS=(
    --tensor-model-parallel-size 1
    --pipeline-model-parallel-size 1
)

TRAINING_ARGS=(
    --micro-batch-size 2
    --global-batch-size 64
    --seed 7
    --optimizer adam
    --lr 2e-4
    --adam-beta1 0.9
    --adam-beta2 0.95
    --adam-eps 1e-8
    --weight-decay 0.1
    --clip-grad 1.0
    --train-iters 1200
)

SCHEDULE_ARGS=(
    --lr-decay-style constant  # entry.py replaces the curve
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
    "${DATA_ARGS[@]}"
