"""What a call that is not followed may change.

Code that is out of sight may change whatever it is handed. The project's own, such as a generator or the
constructor of a model, is searched for what it assigns.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.attributes import inherited
from cfgx.syntax.python.forgetting import ANY_KEY, CHANGING_METHODS, containers, forget, forget_key, members
from cfgx.syntax.python.library.reading_only import only_reads
from cfgx.syntax.python.modules import imported, resolve
from cfgx.syntax.python.tracing import leaves
from cfgx.syntax.python.values import (
    MISSING,
    Attribute,
    Call,
    Class,
    Function,
    Namespace,
    Symbol,
    in_words,
)

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_SEARCHED = 60
MAX_NESTING = 12
_OUT_OF_SIGHT = Unknown("the object is known only when the code runs")
_Names = dict[str, list[Any]]


def apply_effects(ev: Evaluator, call: Call, args: Sequence[Any], kwargs: Mapping[Any, Any]) -> None:
    """`args` and `kwargs` are the script's own values, of which `call` holds copies."""
    search = _Search(ev, call.callee)
    if call.owner is not None:  # what the script has put into the object goes with it
        kept = [v for k, v in ev.stored.items() if isinstance(k, Attribute) and k.owner is call.owner]
        kwargs = {**kwargs, "self.*": tuple(kept)} if kept else kwargs
    for callee in leaves(call.callee):
        search.call(
            callee, [containers(a) for a in args], {k: containers(v) for k, v in kwargs.items()}, call
        )
    if call.name != "functools.partial":
        for value in (*args, *kwargs.values()):
            if isinstance(value, Function):  # the callee may call it
                search.call(value, [], {})


def apply_effects_of(ev: Evaluator, function: Function, args: Sequence[Any]) -> None:
    """For a function of the project that a library calls with these arguments."""
    _Search(ev, function).call(function, [containers(each) for each in args], {})


class _Search:
    """Goes through the assignments and calls of functions, whatever branch they are on.

    An expression stands for the list of the script's containers that it may be.
    """

    def __init__(self, ev: Evaluator, callee: Any) -> None:
        self.ev, self.callee = ev, callee
        self.searched: set[tuple[Any, ...]] = set()
        self.nesting = 0

    @property
    def reason(self) -> str:
        name = self.callee.name if isinstance(self.callee, Attribute) else None
        what = f"`{name}`" if name else in_words(self.callee, "a call")
        return f"{what} may change it, and cfgx does not follow that code"

    def call(self, callee: Any, args: list[list[Any]], kwargs: _Names, made: Call | None = None) -> None:
        ev = self.ev
        if isinstance(callee, Symbol) and callee.name.startswith(("dict.", "list.", "os.environ.")):
            owner, _, method = callee.name.rpartition(".")
            self._method([Symbol(owner)] if "." in owner else args[0] if args else [], method, ANY_KEY)
        elif isinstance(callee, Function):
            self._function(callee, [*map(containers, callee.bound), *args], kwargs)
        elif isinstance(callee, Class):
            instance = _Instance(callee)
            if made is not None:
                ev.functions.instances[made] = instance
            self._member(instance, (callee,), "__init__", args, kwargs)
        elif isinstance(callee, Attribute) and (owners := self._instances(callee.owner)):
            for owner_object in owners:
                self._member(owner_object, (owner_object.cls,), callee.name, args, kwargs)
        elif isinstance(callee, Attribute) and (owners := containers(callee.owner)):
            self._method(owners, callee.name, made.args[0] if made and made.args else ANY_KEY)
        elif (any(args) or any(kwargs.values())) and not only_reads(ev, callee):
            self._forget(args, kwargs)

    def _instances(self, value: Any) -> list[Namespace]:
        known = self.ev.functions.instances
        return [known[leaf] for leaf in leaves(value) if isinstance(leaf, Call) and leaf in known]

    def _forget(self, args: list[list[Any]], kwargs: _Names) -> None:
        handed = tuple(each for group in (*args, *kwargs.values()) for each in group)
        forget(self.ev, tuple(each for each in handed if not isinstance(each, _Instance)), self.reason)

    def _method(self, owners: list[Any], name: str, key: Any) -> None:
        for owner in owners if name in CHANGING_METHODS else ():
            is_keyed = name in ("pop", "setdefault", "__setitem__", "__delitem__", "__setattr__")
            forget_key(self.ev, owner, key if is_keyed else ANY_KEY, self.reason)

    def _member(
        self, instance: Any, classes: Sequence[Any], name: str, args: list[list[Any]], kwargs: _Names
    ) -> None:
        method = inherited(self.ev, classes, name)
        if isinstance(method, Function):
            first = (
                [] if method.kind == "staticmethod" else [[] if method.kind == "classmethod" else [instance]]
            )
            self._function(method, [*first, *args], kwargs)
        elif not all(only_reads(self.ev, Attribute(cls, name)) for cls in classes):
            self._forget(args, kwargs)

    def _function(self, function: Function, args: list[list[Any]], kwargs: _Names) -> None:
        key = (function.node, *(id(each) for group in (*args, *kwargs.values()) for each in group))
        if key in self.searched:
            return
        if len(self.searched) >= MAX_SEARCHED or self.nesting >= MAX_NESTING:
            self._forget(args, kwargs)
            return
        self.searched.add(key)
        steps, own, shared = _outline(function.node)
        signature = function.node.args
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        names: _Names = {name: [] for name in own}
        names |= dict(zip(positional, args, strict=False)) | {k: v for k, v in kwargs.items() if k in own}
        rests = (args[len(positional) :], [v for k, v in kwargs.items() if k not in own])
        for parameter, rest in zip((signature.vararg, signature.kwarg), rests, strict=True):
            if parameter is not None:
                names[parameter.arg] = [tuple(each for group in rest for each in group)]
        for name in shared:
            scope = function.closure
            while scope.parent is not None and name not in scope.names:
                scope = scope.parent
            forget_key(self.ev, scope.names, name, self.reason)
        self.nesting += 1
        for step in steps:
            self._step(function, names, step)
        self.nesting -= 1

    def _step(self, function: Function, names: _Names, node: ast.AST) -> None:
        match node:
            case ast.Call():
                self._inner_call(function, names, node)
            case (
                ast.For(target=target, iter=source)
                | ast.ListComp(generators=[ast.comprehension(target=target, iter=source), *_])
            ):
                held = members(self._held(function, names, source), ANY_KEY)
                for name in (part.id for part in ast.walk(target) if isinstance(part, ast.Name)):
                    names[name] = held
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._store(function, names, target, self._held(function, names, value))
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._store(function, names, target, self._held(function, names, value))
            case ast.AugAssign(target=target):
                self._method(self._held(function, names, target), "update", ANY_KEY)
                self._store(function, names, target, [])
            case ast.Delete(targets=targets):
                for target in targets:
                    self._store(function, names, target, [])

    def _store(self, function: Function, names: _Names, target: ast.expr, held: list[Any]) -> None:
        match target:
            case ast.Name(id=name) if name in names:
                names[name] = _distinct([*names[name], *held])
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part in parts:
                    self._store(function, names, part, members(held, ANY_KEY))
            case ast.Attribute(value=owner) | ast.Subscript(value=owner):
                key = _key(target)
                for each in self._held(function, names, owner):
                    if isinstance(each, _Instance):
                        each.held[key] = _distinct([*each.held.get(key, ()), *held])
                    else:
                        forget_key(self.ev, each, key, self.reason)

    def _held(self, function: Function, names: _Names, node: ast.expr) -> list[Any]:
        key: Any = ANY_KEY
        match node:
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.Name() | ast.Attribute() if (found := _named(function, names, node)) is not MISSING:
                is_shared = isinstance(found, Symbol) and self._is_loaded(found)
                return containers(imported(self.ev, found) if is_shared else found)
            case ast.Attribute(value=owner) | ast.Subscript(value=owner):
                key = _key(node)
            case ast.Starred(value=owner) | ast.Call(func=ast.Name(id="next"), args=[owner, *_]):
                pass
            case (
                ast.Call(func=ast.Name(id="vars" | "enumerate" | "list" | "dict" | "iter"), args=[same, *_])
                | ast.Call(func=ast.Attribute(value=same, attr="items" | "values"))
            ):
                return self._held(function, names, same)
            case (
                ast.Call(func=ast.Name(id="getattr"), args=[owner, first, *_])
                | ast.Call(func=ast.Attribute(value=owner, attr="get" | "setdefault"), args=[first, *_])
            ):
                key = _constant(first)
            case ast.IfExp(body=first, orelse=second) | ast.BoolOp(values=[first, *_, second]):
                return [*self._held(function, names, first), *self._held(function, names, second)]
            case ast.ListComp(elt=element) | ast.GeneratorExp(elt=element):
                return [tuple(held)] if (held := self._held(function, names, element)) else []
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                held = [each for part in parts for each in self._held(function, names, part)]
                return [tuple(held)] if held else []
            case _:
                return []
        owners = self._held(function, names, owner)
        own = [each for o in owners if isinstance(o, _Instance) for each in o.held.get(key, ())]
        return _distinct([*own, *members(owners, key)])

    def _is_loaded(self, symbol: Symbol) -> bool:
        """A module that nothing has read yet holds no value that could go stale."""
        project = self.ev.project
        return (
            symbol.name == "sys.argv" or project.located.get(symbol.name.rpartition(".")[0]) in project.scopes
        )

    def _inner_call(self, function: Function, names: _Names, node: ast.Call) -> None:
        args = [self._held(function, names, each) for each in node.args]
        kwargs = {each.arg or "**": self._held(function, names, each.value) for each in node.keywords}
        if "**" in kwargs:
            kwargs["**"] = members(kwargs["**"], ANY_KEY)
        callee = _named(function, names, node.func)
        match node:
            case ast.Call(func=ast.Name(id="setattr" | "delattr"), args=[_, key, *_]):
                for owner in args[0]:
                    forget_key(self.ev, owner, _constant(key), self.reason)
                return
            case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr=name)):
                own = names[function.node.args.args[0].arg] if function.node.args.args else []
                bases = function.owner.bases if function.owner else (_OUT_OF_SIGHT,)
                self._member(own[0] if own else (), bases, name, args, kwargs)
                return
            case ast.Call(func=ast.Attribute(value=receiver, attr=name)):
                owners = self._held(function, names, receiver)
                for owner in owners:
                    if isinstance(owner, Namespace) and inherited(self.ev, (owner.cls,), name) is not MISSING:
                        self._member(owner, (owner.cls,), name, args, kwargs)
                    elif isinstance(owner, _Instance):
                        self._member(owner, owner.cls.bases if owner.cls else (), name, args, kwargs)
                    else:
                        self._method([owner], name, _constant(node.args[0]) if node.args else ANY_KEY)
                if owners:
                    return
                callee = Attribute(_OUT_OF_SIGHT, name) if callee is MISSING else callee
        is_handed = any(args) or any(kwargs.values())
        if is_handed or isinstance(callee, Function):
            self.call(
                resolve(self.ev, callee, called=True) if callee is not MISSING else _OUT_OF_SIGHT,
                args,
                kwargs,
            )


class _Instance(Namespace):
    """The `self` of a class whose constructor is not followed, with the containers that it keeps."""

    __slots__ = ("held",)

    def __init__(self, cls: Class) -> None:
        super().__init__(cls.node.name, cls.position, cls)
        self.held: dict[Any, list[Any]] = {}


def _named(function: Function, names: _Names, node: ast.expr) -> Any:
    """The value of a free name, or of a name in an imported module; otherwise MISSING."""
    if isinstance(node, ast.Name) and node.id not in names:
        found = function.closure.lookup(node.id)
        stars = function.closure.module.stars
        is_builtin = hasattr(builtins, node.id) or not stars
        return Symbol(node.id if is_builtin else f"{stars[-1]}.{node.id}") if found is MISSING else found
    if isinstance(node, ast.Attribute):
        owner = _named(function, names, node.value)
        if isinstance(owner, Symbol) and owner is not MISSING:
            return Symbol(f"{owner.name}.{node.attr}")
    return MISSING


def _key(node: ast.Attribute | ast.Subscript) -> Any:
    return node.attr if isinstance(node, ast.Attribute) else _constant(node.slice)


def _constant(node: ast.expr) -> Any:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ANY_KEY


def _distinct(values: list[Any]) -> list[Any]:
    return list({id(each): each for each in values}.values())


@lru_cache(maxsize=256)
def _outline(node: ast.AST) -> tuple[list[ast.AST], set[str], set[str]]:
    """A function's assignments and calls in order, its own variables, and the outer ones that it assigns."""
    kinds = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Delete, ast.For, ast.ListComp, ast.Call)
    nodes = list(ast.walk(node))
    steps = sorted((each for each in nodes if isinstance(each, kinds)), key=lambda each: each.lineno)
    stored = {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    outer = {name for each in nodes if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names}
    parameters = {each.arg for each in nodes if isinstance(each, ast.arg)}
    return list(steps), (stored - outer) | parameters, stored & outer
