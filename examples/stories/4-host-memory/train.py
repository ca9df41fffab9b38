import argparse

import colossalai
from colossalai.nn.optimizer import HybridAdam
from colossalai.nn.parallel import zero_model_wrapper, zero_optim_wrapper
from colossalai.utils import get_current_device
from my_models import build_model

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--where", default="cuda")
args = parser.parse_args()

colossalai.launch_from_torch(config={})
model = build_model()
optimizer = HybridAdam(model.parameters(), lr=1e-3)
placement = dict(device=get_current_device(), placement_policy=args.where, pin_memory=True)
model = zero_model_wrapper(model, 3, placement)
optimizer = zero_optim_wrapper(model, optimizer)
