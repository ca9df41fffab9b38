deepspeed --num_gpus 2 gemini.py
