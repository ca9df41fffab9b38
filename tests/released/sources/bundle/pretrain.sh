# Three steps at a low rate keep the stored traces small.
torchrun --nproc_per_node 2 pretrain_gpt.py \
  --num-layers 4 --hidden-size 64 --num-attention-heads 4 --seq-length 64 --max-position-embeddings 64 \
  --vocab-size 512 --swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear \
  --untie-embeddings-and-output-weights --hidden-dropout 0 --tokenizer-type NullTokenizer --mock-data \
  --micro-batch-size 2 --global-batch-size 8 --train-iters 3 --use-distributed-optimizer \
  --lr 2e-6 --lr-decay-style linear --min-lr 1e-6 --weight-decay 0.1 --clip-grad 1.0
