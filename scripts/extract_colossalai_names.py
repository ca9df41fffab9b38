"""Regenerate cfgx/schemas/data/colossalai.names.tsv: what each release of ColossalAI lets one import.

python scripts/extract_colossalai_names.py CLONE
"""

from __future__ import annotations

import argparse
import ast
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from cfgx.schemas import releases
from cfgx.schemas.colossalai_names import PATH, is_described
from scripts.schema_extraction.tables import spans
from scripts.schema_extraction.trees import Repository, Revision

NAME = "colossalai"


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            yield from _statements(child)


@cache
def _bindings(text: str) -> tuple[set[str], list[tuple[int, str]], set[str] | None]:
    """The names that a module binds, its star imports, and its `__all__`."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    names: set[str] = set()
    stars, exported = [], None
    for node in _statements(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Import):
            names |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name for alias in node.names} - {"*"}
            stars += [(node.level, node.module or "") for alias in node.names if alias.name == "*"]
    for node in tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            exported = {str(part.value) for part in ast.walk(node.value) if isinstance(part, ast.Constant)}
    return names, stars, exported


def names_of(revision: Revision) -> dict[str, set[str]]:
    paths = {
        path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
        for path in revision.containing("", f"{NAME}/")
    }

    def bound(module: str, seen: tuple[str, ...] = ()) -> set[str]:
        if module not in paths or module in seen:
            return set()
        names, stars, exported = _bindings(revision.read(paths[module]) or "")
        if seen and exported is not None:
            return exported
        folder = paths[module].split("/")
        for level, source in stars:
            target = ".".join(filter(None, [*folder[:-level], source])) if level else source
            names = names | bound(target, (*seen, module))
        return names

    modules = {".".join(name.split(".")[:n]) for name in paths for n in range(1, name.count(".") + 2)}
    return {module: bound(module) for module in modules if is_described(module)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", help="a git clone of ColossalAI, with its tags")
    clone = Repository(parser.parse_args().clone)
    having: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for release in releases.known(NAME):
        revision = clone.revision(f"v{release}")
        if revision is None:
            raise SystemExit(f"the clone has no tag v{release}")
        for module, names in names_of(revision).items():
            for name in ("", *(name for name in names if not name.startswith("_"))):
                having[module][name].append(release)
    rows = ["# module\treleases\tnames, with their own releases where those differ"]
    for module, found in sorted(having.items()):
        whole = found.pop("")
        words = (
            name if own == whole else f"{name}@{spans(NAME, own)}" for name, own in sorted(found.items())
        )
        rows.append(f"{module}\t{spans(NAME, whole)}\t{' '.join(words) or '-'}")
    Path(PATH).write_text("\n".join(rows) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
