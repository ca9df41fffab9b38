deepspeed --num_gpus 2 ddp.py
