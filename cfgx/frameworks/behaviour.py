"""A difference between a framework's releases, under a name. Each framework's are in a module of its own."""

from typing import NamedTuple

from cfgx.schemas import releases


class Behaviour(NamedTuple):
    """Something that a framework does in a span of its releases. An end that is None is open."""

    framework: str
    since: str | None = None
    """The first release that does it."""
    until: str | None = None
    """The last release that does it."""
    before: str | None = None
    """The first release that no longer does it, where the last that does is not known by number."""

    def holds_in(self, release: str | None) -> bool:
        """Whether `release` does it. None is the latest release."""
        if self.since is not None and not releases.at_least(self.framework, release, self.since):
            return False
        if self.before is not None and releases.at_least(self.framework, release, self.before):
            return False
        return self.until is None or releases.at_least(
            self.framework, self.until, release or releases.latest(self.framework)
        )
