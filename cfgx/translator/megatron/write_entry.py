"""entry.py: patches that are applied before Megatron's own program runs."""

from __future__ import annotations

import textwrap

from cfgx.translator.megatron import entry_code
from cfgx.translator.megatron.entry_code import Patch
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.output import Output
from cfgx.translator.pytorch.module import Module


class MegatronEntry:
    def __init__(self, output: Output) -> None:
        self.module = Module(
            output, "Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"
        )
        self.patches: list[Patch] = []

    @property
    def couples_decay(self) -> bool:
        return entry_code.DECAY_MODE in self.patches

    def render(self) -> str | None:
        """The file's text; None where the flags say it all."""
        if not self.patches:
            return None
        module, patches = self.module, [patch for patch in entry_code.PATCHES if patch in self.patches]
        if module.output.release not in (None, LATEST):
            message = f"entry.py patches names of Megatron {LATEST}, which {module.output.release} may lack"
            module.output.report(
                "warning", "target-release", message, "Check that patch() takes effect there."
            )
        for name in ("os", "runpy", "sys"):
            module.imports(name)
        for patch in patches:
            if patch.helper:
                module.block(patch.helper)
        # Megatron is imported late, since a checkout is only on the path once the program is known.
        imports = sorted({line for patch in patches for line in patch.imports})
        body = "\n".join([*imports, "", *(patch.statements for patch in patches)])
        module.block(f"def patch():\n{textwrap.indent(body, '    ')}")
        module.block(entry_code.MAIN)
        return module.render(leftovers=False)


Entry = MegatronEntry
