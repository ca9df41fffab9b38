"""The two Python files of a job for the legacy engine."""

from __future__ import annotations

from cfgx.frameworks import colossalai
from cfgx.translator.output import Output
from cfgx.translator.pytorch.module import WrittenModule

CONFIG_FILE = "config.py"


class ConfigModule(WrittenModule):
    """The gpc.config, with the constants and curves. Its `builders`, the setup module, reads them."""

    def __init__(self, output: Output) -> None:
        super().__init__(output, "gpc/config")
        self.builders = WrittenModule(output, "gpc/train_setup")
        self.is_legacy = colossalai.LEGACY_PACKAGE.holds_in(output.release)
        for module in (self, self.builders):
            module.choose(
                in_config=True,
                legacy=self.is_legacy,
                zero_in_subpackage=colossalai.OLD_ZERO_IN_SUBPACKAGE.holds_in(output.release),
            )

    def reference(self, constant: str) -> str:
        return f"config.{constant}"
