#!/bin/bash
# Continued pretraining of a 7B model on 16 GPUs, with the Trainer and ZeRO-3.
MODEL=${MODEL:-models/llama-7b}

torchrun --nnodes 2 --nproc_per_node 8 --node_rank "$NODE_RANK" --master_addr "$MASTER_ADDR" train.py \
  --model_name_or_path "$MODEL" --train_file data/corpus.jsonl --output_dir runs/llama-7b \
  --per_device_train_batch_size 2 --gradient_accumulation_steps 8 \
  --learning_rate 1e-4 --adam_beta2 0.95 --weight_decay 0.1 \
  --max_steps 4000 --lr_scheduler_type cosine --warmup_steps 0.05 \
  --bf16 --gradient_checkpointing --deepspeed ds_config.json \
  --do_train --logging_steps 10 --save_steps 500
