"""A Python file of a written job, whose constants answer for keys of the Plan."""

from __future__ import annotations

from collections.abc import Collection

from cfgx.codegen.python_file import InputKind, PythonFile
from cfgx.codegen.versions import TODAY
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.ledger import leftover_comments
from cfgx.translator.output import Output


class WrittenModule(PythonFile):
    """Builds one file from the template of that name, and records in `output` what its constants carry."""

    def __init__(self, output: Output, template: str, local_modules: Collection[str] = ()) -> None:
        super().__init__(TODAY.template(template), local_modules)
        self.output = output
        self.choose(in_config=False)
        self.builders = self
        """The file for the functions that build the optimizer and the scheduler from these constants."""

    def reference(self, constant: str) -> str:
        """The code by which `builders` reads one of this file's constants."""
        return constant

    def setting(self, name: str, key: PlanKey, remark: str = "", kind: InputKind = "float") -> str:
        """A constant for a key of the Plan, which is then `exact`; a required input if the key is unknown."""
        value = self.output.plan.get(key)
        if value is None:
            reason = self.output.require(name, key)
            self.output.exact(key, name, "it is a required input of the converted job")
            return self.required(name, kind, f"Required: {reason}")
        self.output.exact(key, name)
        return self.constant(name, value, remark)

    def render(self) -> str:
        """The text, with comments on what is not carried. Call it once every outcome is recorded."""
        return self.text(leftover_comments(self.output))
