import deepspeed
import torch
import transformers
from deepspeed.pipe import PipelineModule
from my_project import build_layers, cross_entropy, micro_batches

model = transformers.AutoModelForCausalLM.from_pretrained("base")
groups = [
    {"params": [p for p in model.parameters() if p.ndim > 1]},
    {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
]

engine, _, _, _ = deepspeed.initialize(model=model, model_parameters=groups, config="ds_config.json")
batches = micro_batches(engine)
while engine.global_steps < 1200:
    engine.backward(engine(**next(batches)).loss)
    engine.step()
