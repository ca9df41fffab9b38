import colossalai
import torch
import transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, HybridParallelPlugin, LowLevelZeroPlugin, TorchDDPPlugin
from colossalai.nn import lr_scheduler
from colossalai.nn.optimizer import HybridAdam
from my_project import criterion, load_dataset

STEPS = 1200
ACCUMULATION = 4

colossalai.launch_from_torch(seed=7)
plugin = TorchDDPPlugin()
booster = Booster(plugin=plugin, mixed_precision="fp16")
model = transformers.AutoModelForCausalLM.from_pretrained("base")
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, betas=(0.9, 0.95), weight_decay=0.1)
scheduler = lr_scheduler.CosineAnnealingWarmupLR(optimizer, STEPS, warmup_steps=60, eta_min=2e-5)
loader = plugin.prepare_dataloader(load_dataset(), batch_size=2, shuffle=True)
model, optimizer, _, loader, scheduler = booster.boost(model, optimizer, None, loader, scheduler)

batches = iter(loader)
for step in range(STEPS):
    for _ in range(ACCUMULATION):
        booster.backward(model(**next(batches)).loss / ACCUMULATION, optimizer)
    optimizer.clip_grad_by_norm(1.0)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
