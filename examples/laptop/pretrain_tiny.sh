#!/bin/bash
# A Llama of half a million weights on Megatron's mock data. It trains in seconds on two CPU ranks.
export CUDA_DEVICE_MAX_CONNECTIONS=1

MODEL_ARGS=(
    --num-layers 2 --hidden-size 128 --ffn-hidden-size 384 --num-attention-heads 4
    --seq-length 64 --max-position-embeddings 64
    --position-embedding-type rope --normalization RMSNorm --swiglu
    --disable-bias-linear --untie-embeddings-and-output-weights
    --hidden-dropout 0 --attention-dropout 0
)

TRAINING_ARGS=(
    --micro-batch-size 4 --global-batch-size 16 --train-iters 40
    --lr 3e-3 --min-lr 3e-4 --lr-decay-style cosine --lr-warmup-iters 5
    --weight-decay 0.1 --adam-beta2 0.95 --clip-grad 1.0
)

torchrun --nproc_per_node 2 pretrain_gpt.py "${MODEL_ARGS[@]}" "${TRAINING_ARGS[@]}" \
    --mock-data --tokenizer-type NullTokenizer --vocab-size 256 \
    --log-interval 10 --eval-interval 20 --eval-iters 2 \
    --save checkpoints --save-interval 20
