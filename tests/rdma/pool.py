"""Keeps booted guests from one test to the next, but never sick ones."""

import contextlib
from collections.abc import Callable

from tests.rdma.guests import Guests


class Pool:
    """Booting takes seconds, so the tests that ask for a wiring by one name share its guests."""

    def __init__(self) -> None:
        self._booted: dict[str, tuple[Guests, contextlib.ExitStack]] = {}

    def take(self, name: str, boot: Callable[[], contextlib.AbstractContextManager]) -> Guests:
        if name in self._booted and not self._booted[name][0].are_well():
            self.discard(name)
        if name not in self._booted:
            stack = contextlib.ExitStack()
            self._booted[name] = stack.enter_context(boot()), stack
        return self._booted[name][0]

    def discard(self, name: str) -> None:
        if name in self._booted:
            self._booted.pop(name)[1].close()

    def close(self) -> None:
        for name in list(self._booted):
            self.discard(name)
