"""What Megatron's smoke driver is sent."""

from cfgx.translator.driver_input import DriverInput


class MegatronInput(DriverInput):
    """A job's own command line, for Megatron's own parser."""

    argv: list[str]
    """The flags and their values, in the installed release's spelling."""
