#!/bin/bash
torchrun --nproc_per_node 2 train.py --config configs/naive.py
