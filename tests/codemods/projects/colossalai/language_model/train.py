"""A Transformers model and schedule, micro-batches in an inner loop, LoRA, and a sharded checkpoint."""

import argparse

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin, LowLevelZeroPlugin
from peft import LoraConfig
from transformers import LlamaConfig, LlamaForCausalLM, get_linear_schedule_with_warmup

MICRO_BATCHES = 2

parser = argparse.ArgumentParser()
parser.add_argument("--lora", action="store_true")
parser.add_argument("--tp", type=int, default=1)
args = parser.parse_args()

colossalai.launch_from_torch()
if args.lora:
    plugin = LowLevelZeroPlugin(precision="fp32")
else:
    plugin = HybridParallelPlugin(tp_size=args.tp, pp_size=1, precision="fp32", max_norm=0.5)
booster = Booster(plugin=plugin)

shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=64, use_cache=False, **shape))
model.gradient_checkpointing_enable({"use_reentrant": False})
if args.lora:
    model = booster.enable_lora(model, lora_config=LoraConfig(r=2, target_modules=["v_proj"]))
batches = iter(plugin.prepare_dataloader(torch.randint(64, (32, 8)), 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-6)
scheduler = get_linear_schedule_with_warmup(optimizer, 1, 5)
model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)

for _ in range(4):
    optimizer.zero_grad()
    for _ in range(MICRO_BATCHES):
        tokens = next(batches)
        loss = model(input_ids=tokens, attention_mask=torch.ones_like(tokens), labels=tokens).loss
        booster.backward(loss / MICRO_BATCHES, optimizer)
    optimizer.step()
    scheduler.step()

if args.lora:
    booster.save_lora_as_pretrained(model, "adapter")
else:
    booster.save_model(model, "weights", shard=True)
    torch.distributed.barrier()
    booster.load_model(model, "weights")
