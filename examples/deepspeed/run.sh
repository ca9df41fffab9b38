#!/bin/bash
# Fine-tunes a causal language model on one node, with the optimizer's state in host memory.
GPUS=${GPUS:-8}

deepspeed --num_gpus "$GPUS" train.py --deepspeed_config ds_config.json --model "${1:-models/base}" --steps 12000
