torchrun --nproc_per_node 2 pretrain_gpt.py \
    --num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 16 --max-position-embeddings 16 \
    --micro-batch-size 2 --global-batch-size 8 --pipeline-model-parallel-size "${STAGES:-1}" \
    --train-iters 4 --lr 0.01 --lr-decay-style linear --lr-warmup-iters 2 \
    --tokenizer-type NullTokenizer --vocab-size 128 --mock-data
