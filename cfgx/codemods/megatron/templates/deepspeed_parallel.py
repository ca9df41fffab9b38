"""Data-parallel training on DeepSpeed's engine."""

import deepspeed

from .replica import Replica


class DataParallel(Replica):
    def attach(self, optimizer, clip_norm=0.0):
        # The script has its own loader, divides its own loss, and says when to step.
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": 0.0,
        }
        engine, *_ = deepspeed.initialize(model=self.module, optimizer=optimizer, config=config)
        self.run, self.backward, self.update = engine.__call__, engine.backward, engine.step
        self.clip_norm = clip_norm
