"""Which name an import statement binds, and what that name stands for. It is quick to import."""

from __future__ import annotations

import ast


def local_name(alias: ast.alias) -> str:
    """The name that the import binds: `torch` for `import torch.nn`."""
    return alias.asname or alias.name.partition(".")[0]


def imported_path(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    """What has to exist for the import to work: `torch.nn`. A relative import keeps its dots."""
    if isinstance(statement, ast.Import):
        return alias.name
    return "." * statement.level + ".".join(filter(None, (statement.module, alias.name)))


def bound_path(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    """What the bound name stands for: `torch` for `import torch.nn`, and `torch.nn` with `as nn`."""
    if isinstance(statement, ast.Import) and not alias.asname:
        return local_name(alias)
    return imported_path(statement, alias)
