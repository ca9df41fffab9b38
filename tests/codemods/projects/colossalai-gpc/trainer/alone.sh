#!/bin/bash
torchrun --nproc_per_node 1 train.py --config configs/alone.py
