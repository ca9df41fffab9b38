"""The two generated files. What the shared parts write is sorted into them."""

from __future__ import annotations

import re

from cfgx.schemas import releases
from cfgx.translator.gpc.clipping import MOVED_TO_LEGACY
from cfgx.translator.output import Output
from cfgx.translator.pytorch.module import Module

CONFIG_FILE = "config.py"
_CURVES = ("learning_rate", "global_batch", "full_batches")
_SETUP_DOCSTRING = f"""Trains with ColossalAI's legacy engine and {CONFIG_FILE}. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields this rank's micro-batches: shard `state.data_rank` of `state.data_size`.
"""


class ConfigModule(Module):
    """Keeps constants and curves. A function that builds something goes to `setup`, and reads gpc.config."""

    def __init__(self, output: Output) -> None:
        super().__init__(
            output, "A gpc.config. The library reads the lower-case keys, train_setup.py the rest."
        )
        self.setup = Module(output, _SETUP_DOCSTRING)
        self.names: set[str] = set()
        self.is_legacy = self.since(MOVED_TO_LEGACY)
        self.root = "colossalai.legacy" if self.is_legacy else "colossalai"

    def since(self, release: str) -> bool:
        return releases.at_least(self.output.target, self.output.release, release)

    @property
    def zero_package(self) -> str:
        return "colossalai.zero.legacy" if self.since("0.2.8") and not self.is_legacy else f"{self.root}.zero"

    def assign(self, name: str, code: str, remark: str = "") -> str:
        self.names.add(name)
        return super().assign(name, code, remark)

    def imports(self, module: str, *names: str) -> None:
        if module.startswith(("torch", "colossalai.nn")):
            self.setup.imports(module, *names)
        else:
            super().imports(module, *names)

    def block(self, code: str) -> None:
        code = code.strip("\n")
        if code.startswith(tuple(f"def {name}(" for name in _CURVES)):
            super().block(code)
            return
        if "NotImplementedError" in code:
            self.setup.block(code)
            return
        known = "|".join([*_CURVES, *(name for name in self.names if name.isupper())])
        head, body = re.split(r'(?<=:\n)(?!    """)|(?<=\."""\n)', code, maxsplit=1)
        body, count = re.subn(rf"\b({known})\b", r"config.\1", body)
        if "LambdaLR(" in body and len(body) > 100:
            body = body.replace("LambdaLR(", "LambdaLR(\n        ").removesuffix(")") + "\n    )"
        self.setup.block(head + ("    config = gpc.config\n" if count else "") + body)
