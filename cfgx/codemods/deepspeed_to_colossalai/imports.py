"""A file's imports of DeepSpeed: a name that the support module has keeps its spelling, and the rest go."""

from __future__ import annotations

import ast

from cfgx.codemods.deepspeed_to_colossalai.engines import SUPPORT
from cfgx.codemods.engine.changes import CodeChange, aliased
from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import parent


class Imports:
    """Collects what is decided for one file, and then edits its import statements."""

    def __init__(self, change: CodeChange, module: Module) -> None:
        self.change, self.module = change, module
        self.aliases = [each for each in module.aliases if imported_name(each).split(".")[0] == "deepspeed"]
        self.swapped: set[ast.alias] = set()
        self.is_needed = False
        """Whether some of the file's code still uses DeepSpeed."""

    def swap(self, node: ast.expr, name: str) -> bool:
        """Have the import that binds `node` take `name` from the support module, if the names are alike."""
        own = [each for each in self.aliases if isinstance(node, ast.Name) and bound_name(each) == node.id]
        if not own or not all(each.name == name or each.asname for each in own):
            return False
        self.swapped.update(own)
        self.change.support(node, SUPPORT, name, bound_name(own[0]))
        return True

    def rewrite(self) -> None:
        self.change.retire(self.module, "deepspeed")
        statements = dict.fromkeys(map(parent, self.aliases))
        attempts = [each for each in dict.fromkeys(map(parent, statements)) if self._only_tries(each)]
        for attempt in attempts:
            assert isinstance(attempt, ast.Try)
            rest = (each for each in (*attempt.body, *attempt.orelse) if each not in statements)
            self.change.replace_statement(attempt, "\n".join(map(ast.unparse, rest)))
        for statement in statements:
            if not isinstance(statement, ast.ImportFrom) or parent(statement) in attempts:
                continue
            kept = [
                each
                for each in statement.names
                if each not in self.swapped and (each.name != "*" or self.is_needed)
            ]
            if len(kept) < len(statement.names):
                names = ", ".join(aliased(each.name, bound_name(each)) for each in kept)
                self.change.replace_statement(statement, names and f"from {statement.module} import {names}")

    def _only_tries(self, node: ast.AST) -> bool:
        """Whether it is a `try` around nothing but such imports, and flags that say that they worked."""
        if self.is_needed or not isinstance(node, ast.Try) or node.finalbody:
            return False
        return all(
            all(alias in self.aliases and "comm" not in imported_name(alias) for alias in each.names)
            if isinstance(each, ast.Import | ast.ImportFrom)
            else isinstance(each, ast.Assign) and isinstance(each.value, ast.Constant)
            for each in node.body
        )
