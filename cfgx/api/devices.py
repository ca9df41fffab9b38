"""The `device` argument of the calls that make a smoke run."""

from cfgx.base.findings import CfgxError


def parse_device(name: str | None) -> str:
    """The device that the user named, or "auto"."""
    if name not in (None, "cpu", "cuda"):
        raise CfgxError("usage", f"{name!r} is not a device", hint="Use cpu or cuda, or omit the option.")
    return name or "auto"
