"""Where output goes: results to standard output, progress and failures to standard error."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from cfgx.base.findings import CfgxError, unwritable
from cfgx.cli.screen import Screen

FINE, DIFFERS, COULD_NOT_RUN = 0, 1, 2


class Terminal:
    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self.debug = False
        self.redirected = False
        """Standard output is a file that an unquoted arrow made, so results go to standard error."""
        self._spins, self.reports = True, True

    def share_with_worker(self) -> None:
        """A checkpoint's worker draws its own progress bar. Of several ranks, only the first has a result."""
        from cfgx.checkpoints.ranks import own_rank

        self._spins, self.reports = False, own_rank().rank == 0

    def result(self, data: Mapping[str, Any], render: Callable[[Screen], None]) -> None:
        if not self.reports:
            return
        stream = sys.stderr if self.redirected else sys.stdout
        try:
            if self.as_json:
                print(json.dumps(data, indent=2, default=str), file=stream)
            else:
                render(Screen(stderr=self.redirected))
            stream.flush()
        except OSError as error:
            # What is still buffered has nowhere to go, and the failure itself goes to standard error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            self.as_json = False
            raise unwritable("the output", error) from error

    def fail(self, error: CfgxError) -> None:
        if self.as_json and self.reports:
            self.result(error.to_json(), lambda screen: None)
        else:
            from cfgx.cli.reports import print_findings

            print_findings(Screen(stderr=True), error.findings)

    @contextmanager
    def progress(self) -> Iterator[Callable[[str], None]]:
        """A spinner on a terminal, else a line for each step. Nothing shows until the first step."""
        with ExitStack() as stack:
            spinners: list[Any] = []

            def step(message: str) -> None:
                if not (self._spins and sys.stderr.isatty()):
                    sys.stderr.write(f"... {message}\n")  # in one piece, since both sides report at once
                    return
                from rich.console import Console
                from rich.text import Text

                if not spinners:
                    spinners.append(stack.enter_context(Console(stderr=True).status("")))
                spinners[0].update(Text(message))

            yield step
