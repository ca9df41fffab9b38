"""entry.py: patches that are applied before Megatron's own program runs."""

from __future__ import annotations

from cfgx.codegen.template import MAIN
from cfgx.codegen.versions import TODAY
from cfgx.translator.megatron import entry_code
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.output import Keys, Output
from cfgx.translator.pytorch.module import WrittenModule


class MegatronEntry:
    """Collects the patches that a job needs, and their constants."""

    def __init__(self, output: Output) -> None:
        self.module = WrittenModule(output, entry_code.TEMPLATE)
        self.patches: list[str] = []

    @property
    def couples_decay(self) -> bool:
        return entry_code.DECAY_MODE in self.patches

    def patch(self, name: str, keys: Keys, without: str) -> bool:
        """Whether the patch is applied. `--native` allows none: `keys` then change, as `without` says."""
        output = self.module.output
        if output.native:
            output.changed(keys, None, f"{without}, and --native leaves out the patch")
        else:
            self.patches.append(name)
        return not output.native

    def render(self) -> str | None:
        """The file's text; None where the flags say it all."""
        if not self.patches:
            return None
        module, output = self.module, self.module.output
        if output.release not in (None, LATEST):
            message = f"entry.py patches names of Megatron {LATEST}, which {output.release} may lack"
            output.report("warning", "target-release", message, "Check that patch() takes effect there.")
        module.choose(**{patch: patch in self.patches for patch in entry_code.PATCHES})
        module.gap()
        module.constant("MEGATRON_RELEASE", output.release or LATEST, "the patches are written for it")
        module.fill(**TODAY.facts())
        module.define(MAIN)
        return module.text()
