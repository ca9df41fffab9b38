#!/bin/bash
# Continues pretraining a causal language model on two nodes.
torchrun --nnodes 2 --nproc_per_node 8 --node_rank "$NODE_RANK" --master_addr "$MASTER_ADDR" \
  train.py --plugin zero2 --batch-size 4 --accumulation 8 --lr 1e-4 --steps 20000
