#!/bin/bash
#SBATCH --job-name=llama-7b
#SBATCH --nodes=4
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1

# A 7B Llama-style model on 32 GPUs: 4M tokens a step, for 50,000 steps.
export CUDA_DEVICE_MAX_CONNECTIONS=1

SEQ_LEN=4096
TOKENS_PER_STEP=$((4 * 1024 * 1024))
TP=${TP:-2}
RUN_DIR=${RUN_DIR:-runs/llama-7b}

MODEL_ARGS=(
  --num-layers 32 --hidden-size 4096 --ffn-hidden-size 11008 --num-attention-heads 32
  --seq-length $SEQ_LEN --max-position-embeddings $SEQ_LEN
  --swiglu --normalization RMSNorm --position-embedding-type rope
  --disable-bias-linear --untie-embeddings-and-output-weights
  --hidden-dropout 0 --attention-dropout 0
)

TRAINING_ARGS=(
  --micro-batch-size 2 --global-batch-size $((TOKENS_PER_STEP / SEQ_LEN))
  --train-iters 50000 --bf16
  --lr 3e-4 --min-lr 3e-5 --lr-decay-style cosine --lr-warmup-iters 2000
  --adam-beta2 0.95 --weight-decay 0.1 --clip-grad 1.0
)

MEMORY_ARGS="--tensor-model-parallel-size $TP --use-distributed-optimizer"
if [ "${RECOMPUTE:-yes}" = yes ]; then
  MEMORY_ARGS+=" --recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
fi

HEAD_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

srun torchrun --nnodes "$SLURM_NNODES" --nproc_per_node 8 \
  --rdzv_backend c10d --rdzv_endpoint "$HEAD_NODE:29500" \
  pretrain_gpt.py "${MODEL_ARGS[@]}" "${TRAINING_ARGS[@]}" $MEMORY_ARGS \
  --data-path data/corpus_text_document --split 990,9,1 \
  --tokenizer-type Llama2Tokenizer --tokenizer-model data/tokenizer.model --vocab-size 32000 \
  --save "$RUN_DIR" --save-interval 2000 --eval-interval 1000 --eval-iters 10 --log-interval 10
