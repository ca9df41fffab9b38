import urllib.parse

import colossalai.legacy
import torch
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.nn import Accuracy, CrossEntropyLoss
from colossalai.legacy.trainer import Trainer, hooks
from colossalai.legacy.utils import get_dataloader, load_checkpoint
from colossalai.logging import get_dist_logger
from colossalai.utils import MultiTimer
from torch import nn
from watching import Watcher

# The legacy launch puts the host in brackets, which newer Pythons refuse for IPv4.
urllib.parse._check_bracketed_host = lambda host: None

args = colossalai.legacy.get_default_parser().parse_args()
colossalai.legacy.launch_from_torch(config=args.config)
data = torch.utils.data.TensorDataset(torch.randint(4, (54,)), torch.randn(54, 8))
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Tanh(), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
engine, train_loader, test_loader, scheduler = colossalai.legacy.initialize(
    model,
    optimizer,
    CrossEntropyLoss(label_smoothing=0.1),
    get_dataloader(data, shuffle=True, batch_size=4),
    get_dataloader(data, batch_size=10),
    torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
)
engine.schedule.data_process_func = lambda batch: (batch[1], batch[0])
logger, timer, watcher = get_dist_logger(), MultiTimer(), Watcher()
attached = [
    hooks.LogMetricByEpochHook(watcher),
    watcher,
    hooks.LossHook(),
    hooks.AccuracyHook(Accuracy()),
    hooks.ThroughputHook(ignored_steps=2),
    hooks.LRSchedulerHook(scheduler, by_epoch=gpc.config.BY_EPOCH),
    hooks.LogMetricByStepHook(),
    hooks.LogTimingByEpochHook(timer, logger, ignore_num_train_steps=1),
    hooks.LogMemoryByEpochHook(logger, interval=2),
    hooks.SaveCheckpointHook(2, "last.pt"),
]
trainer = Trainer(engine, timer, logger)
trainer.fit(train_loader, 3, None, test_loader, 2, attached, display_progress=True)

torch.distributed.barrier()
engine.optimizer.load_state_dict(engine.optimizer.state_dict())
trainer.cur_epoch = load_checkpoint("last.pt", engine.model)
board = hooks.TensorboardHook("board", ranks=[0]) if gpc.config.BOARD else Watcher()
resumed = [hooks.LossHook(), hooks.LRSchedulerHook(scheduler, by_epoch=False), watcher, board]
trainer.fit(train_loader, 9, 3 * len(train_loader) + 2, test_loader, hooks=resumed)
trainer.evaluate(test_loader, [hooks.AccuracyHook(Accuracy()), hooks.LogMetricByEpochHook(watcher)])

engine.schedule.data_process_func = None
watcher.numbers += trainer.predict(torch.ones(2, 8))[0].tolist()
watcher.words += [list(torch.load("last.pt")["model"]), list(engine.optimizer.state_dict())]
if gpc.config.BOARD:
    board.writer.close()
    watcher.read_board("board")
if gpc.get_global_rank() == 0:
    watcher.write()
