"""What a migration wants done. One `CodeChange` is one job: all of it is applied, or only its TODOs."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cfgx.base.edits import TextEdit
from cfgx.base.files import to_text
from cfgx.base.findings import Finding, Severity
from cfgx.base.values import Position
from cfgx.base.writing import new_file_bytes
from cfgx.codegen.literals import literal
from cfgx.codemods.engine.branches import off_by_default
from cfgx.codemods.engine.edits import FAULT_HINT, EditKind, NodeEdit, fault_message, todo_comment
from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import (
    Function,
    ancestors,
    module_of,
    parent,
    position,
    scope_of,
    statement_of,
)
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.scopes import name_bindings
from cfgx.codemods.engine.snippets import snippet

SUPPORT_MARK = "# Support module, format 2. Edit it freely: a later migration only adds to it."
STUBS, STUB = Path(__file__).parent / "templates" / "stubs.py", "not_migrated"
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant, ast.List, ast.Dict)
_USUAL_ALIASES = {"torch.distributed": "dist", "numpy": "np"}


class Planned(NamedTuple):
    """An edit that is made if its job is not blocked."""

    path: str
    edit: NodeEdit | TextEdit
    neutral: bool = False

    @property
    def place(self) -> tuple[str, tuple[int, ...]]:
        edit = self.edit
        return self.path, (edit.start, edit.end) if isinstance(edit, TextEdit) else edit.span


class Supplied(NamedTuple):
    """A definition that the code at `at` takes from the support module, and its name there."""

    at: ast.AST
    template: Path
    name: str
    local: str
    """Empty where only the support module itself looks for it."""


def code(node: ast.expr) -> str:
    """The expression, with whatever edits are made inside it, for use in new code of the same file."""
    span = " ".join(map(str, module_of(node).span(node)))
    return f"\0{span} {ast.unparse(node)}\0"


def operand(node: ast.expr) -> str:
    """`code`, in parentheses unless it binds tighter than any operator."""
    return code(node) if isinstance(node, _ATOMS) else f"({code(node)})"


def aliased(name: str, local: str) -> str:
    """What an import statement lists to bind `name` as `local`."""
    return name if local == name else f"{name} as {local}"


def call_code(callee: str, *positional: str, **keywords: str) -> str:
    return f"{callee}({', '.join([*positional, *(f'{name}={value}' for name, value in keywords.items())])})"


class CodeChange:
    """The edits and findings that migrate one job. All of it is applied, or only its TODOs.

    `anchor` is where the job is said to be left alone, if that is for another job's sake.
    """

    def __init__(self, project: Project, anchor: ast.AST | Position) -> None:
        self.project, self.anchor = project, anchor
        self.blocked = False
        self.planned: list[Planned] = []
        self.created: dict[str, str] = {}
        self.imports: dict[str, list[str]] = {}
        self.late_imports: dict[str, list[str]] = {}
        """A line that extends `sys.path`, and the imports that need it."""
        self.import_uses: list[tuple[str, ast.AST]] = []
        """Each new import, with a place that needs it."""
        self.supplied: list[Supplied] = []
        self.trims_support = False
        """Whether the job's files name each method that it calls of the support module's objects."""
        self.started: list[str] = []
        """The train scripts of a job whose anchor is its launch script."""
        self.definitions: dict[str, dict[str, str]] = {}
        self.retired: dict[str, set[str]] = {}
        self.claimed: set[tuple[str, object]] = set()
        self.blockers: list[tuple[Finding, Planned | None]] = []
        self.remarks: list[tuple[Finding, Planned | None]] = []
        """What is said only if the change is applied."""

    @property
    def paths(self) -> set[str]:
        here = self.anchor if isinstance(self.anchor, Position) else position(self.anchor)
        said = (finding.position.path for finding, _ in self.blockers + self.remarks if finding.position)
        return {here.path, *said, *(planned.path for planned in self.planned)}

    @property
    def scripts(self) -> list[str]:
        """The anchor's file, and all that import it."""
        here = self.anchor if isinstance(self.anchor, Position) else position(self.anchor)
        return self.project.above(here.path)

    @property
    def program(self) -> list[str]:
        """Those, the files that the job edits, and all that they import."""
        return self.project.below(
            *self.scripts, *self.started, *sorted(p for p in self.paths if p.endswith(".py"))
        )

    def _plan(self, kind: EditKind, node: ast.AST, *parts: str, neutral: bool = False) -> None:
        module = module_of(node)
        if _is_between_double_quotes(node):
            parts = tuple(part.replace('"', "'") for part in parts)
        self.planned.append(Planned(module.path, NodeEdit(kind, module.span(node), parts), neutral))

    def replace(self, node: ast.expr, new: str, *, neutral: bool = False) -> None:
        """`neutral` says that the new code also works in a job that is not migrated."""
        self._plan("expression", node, new, neutral=neutral)

    def edit_call(
        self,
        call: ast.Call,
        callee: str = "",
        *,
        put: Mapping[str, str] = {},
        rename: Mapping[str | int, str] = {},
        drop: Iterable[str | int] = (),
        neutral: bool = False,
    ) -> None:
        """Change a call and keep its layout and comments. A number stands for a positional argument."""
        steps = [
            *((str(name), "drop") for name in drop),
            *((str(name), f"name {new}") for name, new in rename.items()),
            *((name, f"value {value}") for name, value in put.items()),
        ]
        self._plan("call", call, callee, *itertools.chain(*steps), neutral=neutral)

    def replace_statement(self, node: ast.AST, new: str, *, neutral: bool = False) -> None:
        """Replace the statement that holds `node` by any number of statements. Comments stay."""
        self._plan("statement", statement_of(node), new, neutral=neutral)

    def remove(self, node: ast.AST) -> None:
        self.replace_statement(node, "")

    def unwrap(self, statement: ast.If | ast.With) -> None:
        """Put the statement's body in its place."""
        self._plan("statement", statement, "", "body")

    def keep_side(self, branch: ast.If, taken: bool) -> None:
        """Put one side in the statement's place. The other goes, and its comments with it."""
        self._plan("statement", branch, "", "if" if taken else "else")

    def insert_before(self, node: ast.AST, new: str) -> None:
        self._plan("before", statement_of(node), new)

    def insert_after(self, node: ast.AST, new: str) -> None:
        self._plan("after", statement_of(node), new)

    def claim(self, node: ast.AST) -> None:
        """Should this job be blocked, no other job may edit `node`."""
        module = module_of(node)
        self.claimed.add((module.path, module.span(node)))

    def text(self, path: str) -> str:
        """A file that is not Python, for `replace_text`. Every byte survives the decoding."""
        return to_text(self.project.data(path))

    def replace_text(self, path: str, start: int, end: int, new: str) -> None:
        self.planned.append(Planned(path, TextEdit(path, start, end, new)))

    def create(self, path: str, text: str) -> None:
        """Add a file. Another file of that name blocks the job."""
        path = os.path.normpath(path)
        if path in self.project and self.project.data(path) == new_file_bytes(path, text):
            return
        if os.path.lexists(path):
            message = f"the migration needs to write {os.path.basename(path)}, and another file has that name"
            self.block(self.anchor, "file-exists", message, "Move that file away and run again.")
        self.created[path] = text

    def block(self, at: ast.AST | Position, rule: str, message: str, hint: str) -> None:
        """Leave the whole job as it is, and say why."""
        self.blocked = True
        self.blockers.append(self._marked(at, rule, message, hint))

    def todo(self, at: ast.AST | Position, rule: str, message: str, hint: str) -> None:
        """Migrate the job all the same. Only for what fails loudly or has no bearing on training."""
        self.remarks.append(self._marked(at, rule, message, hint))

    def unsupported(self, at: ast.AST, rule: str, message: str, hint: str) -> bool:
        """Block on the main path. On a branch that is off by default, have `at` raise. False if blocked."""
        job = None if isinstance(self.anchor, Position) else self.anchor
        branch = off_by_default(self.project, at, job)
        if branch is None:
            self.block(at, rule, message, hint)
            return False
        module, named = module_of(at), at.func if isinstance(at, ast.Call) else at
        stub = STUB if module.bindings.get((module.tree, STUB)) else self.support(at, STUBS, STUB)
        feature = (isinstance(named, ast.expr) and self.project.flow.name(named)) or branch.option
        raising = f"{stub}({literal(feature or message)})"
        choices = name_bindings(named) if isinstance(named, ast.Name) else []
        imports = [each for each in choices if isinstance(each, ast.alias) and _is_branch_import(each)]
        if len(imports) == len(choices) > 1:
            for alias in imports:  # without their imports, the branches would be empty
                self.replace_statement(
                    alias, f"{bound_name(alias)} = {stub}({literal(imported_name(alias))})"
                )
        elif isinstance(named, ast.expr) and not isinstance(getattr(named, "ctx", None), ast.Store | ast.Del):
            self.replace(named, raising)
        else:
            self.insert_before(at, raising)
        when = f"a run that sets {branch.option}" if branch.option else "nothing calls this code, and a call"
        self.note(at, rule, f"{message}; {when} now stops here", hint, "warning")
        for start in branch.chosen_by:
            self.todo(
                start.launch.position, rule, f"this run sets {branch.option}, which was not migrated", hint
            )
        return True

    def old_checkpoints(self, at: ast.AST, source: str, target: str) -> None:
        """Warn where a job loads a checkpoint. `source` and `target` are dialects."""
        message = f"the migrated job cannot resume from a checkpoint that {source} wrote"
        hint = f"Convert it first: `cfgx checkpoint convert DIR --to {target} -o NEW_DIR`."
        self.note(at, "old-checkpoints", message, hint, "warning")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault of cfgx's own while this job is planned leaves this job alone."""
        try:
            yield
        except Exception as error:
            self.block(self.anchor, "edit-failed", fault_message(error), FAULT_HINT)

    def note(
        self, at: ast.AST | Position, rule: str, message: str, hint: str = "", severity: Severity = "info"
    ) -> None:
        """A line in the report, with no comment and no effect on the exit status."""
        where = at if isinstance(at, Position) else position(at)
        self.remarks.append((Finding(rule, severity, message, where, hint), None))

    def _marked(
        self, at: ast.AST | Position, rule: str, message: str, hint: str
    ) -> tuple[Finding, Planned | None]:
        where = at if isinstance(at, Position) else position(at)
        finding, comment = Finding(rule, "error", message, where, hint), todo_comment(rule, message, hint)
        if isinstance(at, Position) and at.path.endswith(".py") and at.path in self.project:
            module = self.project.module(at.path)
            statements = (
                [node for node in ast.walk(module.tree) if isinstance(node, ast.stmt)] if module else []
            )
            around = [node for node in statements if node.lineno <= max(at.line, 1) <= (node.end_lineno or 0)]
            at = next(iter(around[-1:] or statements), at)
        if not isinstance(at, Position):
            module = module_of(at)
            return finding, Planned(module.path, NodeEdit("comment", module.span(statement_of(at)), comment))
        if at.path not in self.project or at.path.endswith((".json", ".py")):
            return finding, None
        text = self.text(at.path)
        start = _comment_place(text, at.line)
        indent = re.split(r"[^ \t]", text[start:], maxsplit=1)[0]
        lines = "".join(f"{indent}{line}\n" for line in comment)
        return finding, Planned(at.path, TextEdit(at.path, start, start, lines))

    def fresh(self, at: ast.AST, name: str) -> str:
        """`name`, or one like it, that the file does not use."""
        module = module_of(at)
        names = (f"{name}_{n}" if n > 1 else name for n in itertools.count(1))
        free = (each for each in names if each not in module.identifiers)
        return next(each for each in free if not self.project.flow.is_star_defined(module, each))

    def symbol(self, at: ast.AST, qualified: str) -> str:
        """The name to write at `at` for a class or function; `from ... import` is added if need be."""
        package, _, name = qualified.rpartition(".")
        local = self._imported(at, qualified)
        if local is None:
            local = self.fresh(at, name)
            self._import(at, f"from {package} import {aliased(name, local)}")
        return local

    def package(self, at: ast.AST, qualified: str) -> str:
        """The name to write at `at` for a module, such as `torch` or `torch.distributed`."""
        local = self._imported(at, qualified)
        if local is None:
            local = self.fresh(at, _USUAL_ALIASES.get(qualified, qualified.rpartition(".")[2]))
            if _only_imports(module_of(at), qualified) or self._comes_by_a_star(module_of(at), qualified):
                local = qualified
            self._import(at, f"import {aliased(qualified, local)}")
        return local

    def _comes_by_a_star(self, module: Module, package: str) -> bool:
        loads = [each for each in module.loads.get(package, ()) if isinstance(each, ast.Name)]
        is_bound = any(name == package and nodes for (_, name), nodes in module.bindings.items())
        return not is_bound and {self.project.flow.name(each) for each in loads} == {package}

    def _imported(self, at: ast.AST, qualified: str) -> str | None:
        module = module_of(at)
        for alias in module.aliases:
            early = parent(parent(alias)) is module.tree and alias.lineno < getattr(at, "lineno", 0)
            if (
                early
                and imported_name(alias) == qualified
                and _only_imports(module, bound_name(alias), qualified)
            ):
                return bound_name(alias)
        return None

    def _import(self, at: ast.AST, line: str) -> None:
        self.imports.setdefault(module_of(at).path, []).append(line)
        self.import_uses.append((line, at))

    def retire(self, module: Module, *packages: str) -> None:
        """Drop the unused imports of these packages. Imports that an edit leaves unused go in any case."""
        self.retired.setdefault(module.path, set()).update(packages)
        starred = (path for path, names in self.project.imports(module.path).items() if "*" in names)
        for other in self.project.mentioning(packages, among=starred):
            if not self.retired.get(other.path, set()).issuperset(packages):
                self.retire(other, *packages)

    def helper(self, at: ast.AST, template: Path, name: str) -> str:
        """Copy a template's function, and what it needs, to the top of the file. Gives the name to call."""
        module, piece = module_of(at), snippet(template, name)
        names = {other: self.helper(at, home, other) for other, home in piece.needs.items()}
        for used, (qualified, is_from) in piece.imports.items():
            names[used] = self.symbol(at, qualified) if is_from else self.package(at, qualified)
        if piece.code(names | {name: name}) not in "\n".join(module.lines) + "\n":
            local = self.fresh(at, name)
            self.definitions.setdefault(module.path, {})[local] = piece.code(names | {name: local})
            return local
        return name

    def support(self, at: ast.AST, template: Path, name: str, local: str = "") -> str:
        """The name to write at `at` for a definition of the support module that `template` makes.

        It takes over `local`, if that is given, from the import of a retired package.
        """
        module = module_of(at)
        for alias in module.aliases:
            package, _, imported = imported_name(alias).rpartition(".")
            if (
                imported == name
                and package.rpartition(".")[2] == template.stem
                and parent(parent(alias)) is module.tree
            ):
                home = self.project.resolve(module.path, package)
                if home and SUPPORT_MARK.encode() in self.project.data(home):
                    return bound_name(alias)
        self.supplied.append(Supplied(at, template, name, local or self.fresh(at, name)))
        return self.supplied[-1].local


def _is_branch_import(alias: ast.alias) -> bool:
    """Whether its statement imports nothing else, and lies in a function's `if`."""
    statement = parent(alias)
    is_alone = getattr(statement, "names", ()) == [alias]
    return is_alone and isinstance(parent(statement), ast.If) and isinstance(scope_of(alias), Function)


def _is_between_double_quotes(node: ast.AST) -> bool:
    """Before Python 3.12, code in an f-string cannot use the string's own quotes."""
    for text in (each for each in ancestors(node) if isinstance(each, ast.JoinedStr)):
        *_, line, end = module_of(text).span(text)
        return module_of(text).lines[line - 1][:end].endswith('"')
    return False


def _only_imports(module: Module, name: str, qualified: str | None = None) -> bool:
    """Whether `name` is bound in the file, and never to anything but that import."""
    bound = [node for (_, each), nodes in module.bindings.items() if each == name for node in nodes]
    return bool(bound) and all(
        isinstance(n, ast.alias) and imported_name(n) == (qualified or name) for n in bound
    )


def _comment_place(text: str, line: int) -> int:
    """The offset of the line, or of the nearest above it, before which a shell script can take a comment."""
    place = offset = 0
    quote = heredoc = ""
    continued = False
    for number, content in enumerate(text.split("\n")[: max(line, 2)], 1):
        if (
            not (quote or heredoc or continued)
            and offset <= len(text)
            and (number <= line or text[:2] == "#!")
        ):
            place = offset
        offset += len(content) + 1
        if heredoc:
            heredoc = "" if content.strip() == heredoc else heredoc
            continue
        for token in re.finditer(r"""\\.|['"]|(?<!\S)#|(?<!<)<<-?\s*['"\\]?([A-Za-z_]\w*)['"]?""", content):
            if quote:
                quote = "" if token[0] == quote else quote
            elif token[0] == "#":
                break
            elif token[0] in ("'", '"'):
                quote = token[0]
            else:
                heredoc = token[1] or heredoc
        continued = content.rstrip("\r").endswith("\\")
    return place
