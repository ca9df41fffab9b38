import colossalai.legacy
import torch
import transformers
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.utils import get_dataloader
from colossalai.legacy.zero import ZeroInitContext
from colossalai.nn import lr_scheduler
from colossalai.nn.optimizer import HybridAdam
from my_project import criterion, load_dataset

colossalai.legacy.launch_from_torch(config="config.py")
STEPS = gpc.config.TRAIN_ITERS
model = transformers.AutoModelForCausalLM.from_pretrained("base")
loader = get_dataloader(load_dataset(), batch_size=gpc.config.BATCH_SIZE, shuffle=True)
optimizer = torch.optim.AdamW(
    model.parameters(), lr=gpc.config.LEARNING_RATE, weight_decay=gpc.config.WEIGHT_DECAY
)
scheduler = lr_scheduler.LinearWarmupLR(optimizer, STEPS, warmup_steps=30)
engine, loader, _, scheduler = colossalai.legacy.initialize(
    model, optimizer, criterion, loader, lr_scheduler=scheduler
)

engine.train()
batches = iter(loader)
for _ in range(STEPS * gpc.config.get("gradient_accumulation", 1)):
    engine.zero_grad()
    engine.execute_schedule(batches, return_output_label=False)
    engine.step()
    scheduler.step()
