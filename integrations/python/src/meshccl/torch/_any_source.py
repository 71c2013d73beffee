"""A receive from any rank: an ordinary receive, posted once some rank's send has arrived."""

import threading
import time
from collections.abc import Callable

from .. import TimedOutError, _core

# The pause between looks doubles from the first to the second, so a long wait costs little CPU.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 50e-6, 5e-3


class AnySource:
    """Stands in for the flight of the receive. `peer` is set by the time that it is done."""

    def __init__(
        self,
        handle: _core.Handle,
        tag: int,
        receive: Callable[[int], _core.Flight],
        matching: threading.Lock,
        timeout: float,
    ) -> None:
        """Every receive of the group is posted under `matching`, so no two claim one send."""
        self.peer: int | None = None
        self._handle, self._tag, self._receive, self._matching = handle, tag, receive, matching
        self._outcome: _core.Flight | RuntimeError
        self._decided = threading.Event()
        # A large send waits for its receive, so this must advance even if nobody waits here.
        if not self._look():
            threading.Thread(target=self._watch, args=(timeout,), daemon=True).start()

    def _look(self) -> bool:
        with self._matching:
            if (peer := self._handle.probe(self._tag)) < 0:
                return False
            self.peer, self._outcome = peer, self._receive(peer)
        self._decided.set()
        return True

    def _watch(self, timeout: float) -> None:
        start, pause = time.monotonic(), _SHORTEST_PAUSE
        try:
            while not self._look():
                if 0 < timeout < time.monotonic() - start:
                    raise TimedOutError(
                        f"timed out: no rank sent a message with tag {self._tag} in {timeout:g} s"
                    )
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        except RuntimeError as error:
            self._outcome = error
            self._decided.set()

    def wait(self, seconds: float | None) -> bool:
        start = time.monotonic()
        try:
            if not self._decided.wait(seconds):
                return False
        except KeyboardInterrupt:
            self._handle.abort("a wait was interrupted by a signal")
            raise
        if isinstance(self._outcome, RuntimeError):
            raise self._outcome
        return self._outcome.wait(None if seconds is None else start + seconds - time.monotonic())
