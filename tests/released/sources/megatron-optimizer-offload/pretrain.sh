#!/bin/bash
export CUDA_DEVICE_MAX_CONNECTIONS=1
torchrun --nnodes 1 --nproc_per_node 8 pretrain_gpt.py \
  --num-layers 32 --hidden-size 4096 --num-attention-heads 32 --hidden-dropout 0 \
  --swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear \
  --seq-length 2048 --max-position-embeddings 2048 --vocab-size 32000 \
  --untie-embeddings-and-output-weights --tokenizer-type NullTokenizer --mock-data \
  --micro-batch-size 2 --global-batch-size 64 \
  --train-iters 1200 --lr-decay-style cosine --lr-warmup-iters 50 --min-lr 3e-5 \
  --lr 3e-4 --weight-decay 0.1 --adam-beta2 0.95 --clip-grad 1.0 \
  --bf16 --use-distributed-optimizer --optimizer-cpu-offload --use-precision-aware-optimizer
