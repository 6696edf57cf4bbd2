"""The limits on connections. No client can keep one, or the memory of its answer, by doing nothing."""

import asyncio
from typing import Any, cast

from aiohttp import web

MAX_CONNECTIONS = 768
ANSWER_TIMEOUT_S = 10.0


class Connections:
    def __init__(self) -> None:
        # First comes the one whose client has been silent for longest.
        self.open: dict[web.RequestHandler, asyncio.Transport] = {}
        # Those whose request is being scored. All others wait for their client.
        self.served: set[web.RequestHandler] = set()
        # How often bytes have come since a request was last scored. It is high when requests overlap.
        self.arrivals = 0

    def unread_bytes(self) -> int:
        return sum(transport.get_write_buffer_size() for transport in self.open.values())


class Connection(web.RequestHandler):
    """A new one always gets in, since it may be a probe: past the limit it takes the place of the most silent."""

    def __init__(self, connections: Connections, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._all, self._open, self._served = connections, connections.open, connections.served
        self._deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._open[self] = cast("asyncio.Transport", transport)
        # Any byte that the socket can't take then pauses writing.
        self._open[self].set_write_buffer_limits(0)
        if len(self._open) > MAX_CONNECTIONS:
            most_silent = next(other for other in self._open if other not in self._served)
            self._open.pop(most_silent).abort()

    def data_received(self, data: bytes) -> None:
        self._all.arrivals += 1
        if self in self._open:
            self._open[self] = self._open.pop(self)
        super().data_received(data)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._deadline = asyncio.get_running_loop().call_later(ANSWER_TIMEOUT_S, self._open[self].abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._deadline:
            self._deadline.cancel()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._open.pop(self, None)
        if self._deadline:
            self._deadline.cancel()
