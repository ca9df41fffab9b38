import argparse

import deepspeed
from my_data import micro_batches
from transformers import AutoModelForCausalLM

parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
parser.add_argument("--model", required=True)
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--local_rank", type=int, default=0)
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(args.model)
model.gradient_checkpointing_enable()
groups = [
    {"params": [p for p in model.parameters() if p.ndim > 1]},
    {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
]
engine, _, _, _ = deepspeed.initialize(args=args, model=model, model_parameters=groups)

batches = micro_batches(engine.train_micro_batch_size_per_gpu(), engine.device)
while engine.global_steps < args.steps:
    engine.backward(engine(**next(batches)).loss)
    engine.step()
