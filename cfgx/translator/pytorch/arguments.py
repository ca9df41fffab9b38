"""The arguments of a constructor, from a call or from a config's `params`, as settings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.schemas.keys import schema
from cfgx.translator.draft import Draft
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.syntax.python.values import Call


def bind(call: Call, table: str, owner: str, release: str | None = None) -> Table:
    """A call's arguments by name, still symbolic. `owner` is the callable's name in the schema `table`."""
    from cfgx.syntax.python.values import is_starred

    bound = Table(call.position)
    names = [key.dest for key in schema(table).arguments(owner, release) if key.position is not None]
    for name, value in zip(names, call.args, strict=False):
        if is_starred(value):
            break
        bound.put(name, value, call.position)
    for name, value in call.kwargs.items():
        bound.put(name, value, call.kwargs.where(name))
    return bound


class CallArguments:
    """A constructor's arguments as settings, stated or default.

    Every argument in `values` is recorded as stated. `hidden` is what a `**x` may supply beside them.
    """

    def __init__(
        self,
        draft: Draft,
        label: str,
        table: str,
        owner: str,
        values: Table,
        release: str | None = None,
        hidden: Unknown | None = None,
    ) -> None:
        self.draft, self.label, self.table, self.owner = draft, label, table, owner
        self.release, self.hidden = release, hidden
        self.position: Position | None = values.position
        self.stated = {
            name: draft.state(
                f"{label}.{name}", value, values.where(name), schema=table, schema_key=f"{owner}.{name}"
            )
            for name, value in values.items()
        }

    @classmethod
    def of_call(cls, draft: Draft, call: Call, table: str, owner: str) -> CallArguments:
        """The arguments after the first, which is the parameters or the optimizer."""
        from cfgx.syntax.python.values import in_words, is_starred, settle

        release = draft.releases.get(table) if table == "colossalai" else None
        bound = bind(call, table, owner, release)
        for first in ("params", "model_params", "optimizer"):
            bound.pop(first, None)
        spread = [*call.spread, *filter(is_starred, call.args)]
        hidden = (
            Unknown(f"it may come from {in_words(spread[0], 'unpacked arguments')}", call.position)
            if spread
            else None
        )
        return cls(draft, call.method, table, owner, settle(bound), release, hidden)

    def __getitem__(self, name: str) -> Setting:
        if name in self.stated:
            return self.stated[name]
        key = schema(self.table).get(f"{self.owner}.{name}")
        if self.hidden is not None:
            return self.default(name, self.hidden)
        if key is None or "required" in key.at(self.release).marks:
            return self.default(name, Unknown(f"{self.label} is given no {name}", self.position))
        return self.default(name, key.default_in(self.release))

    def default(self, name: str, value: Any) -> Setting:
        """The argument, with `value` standing in for the schema's default."""
        return self.stated.get(name) or self.draft.default(f"{self.label}.{name}", value, f"of {self.label}")

    def takes(self, name: str) -> bool:
        key = schema(self.table).get(f"{self.owner}.{name}")
        return key is not None and key.exists_in(self.release)

    def ignore(self, note: str, *names: str) -> None:
        for name in names:
            if name in self.stated:
                self.draft.mark(self.stated[name], "inert", note)
