import torch
from colossalai.booster import Booster
from colossalai.utils import get_current_device


class Base:
    def __init__(self, booster: Booster, model, optimizer):
        self.booster = booster
        self.model = model
        self.optimizer = optimizer

    def save(self):
        self.booster.save_model(self.model, "model.pt")
        self.booster.save_optimizer(self.optimizer, "optimizer.pt")
        torch.distributed.barrier()

    def restore(self):
        self.booster.load_model(self.model, "model.pt")
        self.booster.load_optimizer(self.optimizer, "optimizer.pt")


class Trainer(Base):
    def __init__(self, booster, model, optimizer, teacher):
        super().__init__(booster, model, optimizer)
        self.teacher = teacher
        self.pending = 0

    def run(self, loader):
        for (inputs,) in loader:
            inputs = inputs.to(get_current_device())
            with torch.no_grad():
                targets = self.teacher(inputs)
            loss = (self.model(inputs).float() - 5 * targets.float()).square().mean()
            self.booster.backward(loss / 3, self.optimizer)
            self.pending += 1
            if self.pending == 3:
                self.optimizer.step()
                self.optimizer.zero_grad()
                self.pending = 0
