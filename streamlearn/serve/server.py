"""The listening socket."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from streamlearn.config.settings import ServeConfig
from streamlearn.errors import StreamlearnError
from streamlearn.serve.connections import Connection
from streamlearn.serve.routes import Routes

log = logging.getLogger(__name__)

# Longer than load balancers keep an idle connection, or they would send on one that is just closing.
IDLE_TIMEOUT_S = 75.0
_SHUTDOWN_TIMEOUT_S = 10.0


class _WithoutRequests(logging.LoggerAdapter[logging.Logger]):
    """aiohttp's errors about a malformed request quote its headers, where the token is."""

    def exception(self, msg: object, *args: object, **options: object) -> None:
        error = options.get("exc_info")
        if isinstance(error, Exception) and not isinstance(error, HttpProcessingError):
            log.error("a request failed", exc_info=error)

    def debug(self, msg: object, *args: object, **options: object) -> None:
        pass


@asynccontextmanager
async def listening(config: ServeConfig, routes: Routes) -> AsyncIterator[str]:
    """Gives the base URL. On leaving, the requests in hand are finished. Raises StreamlearnError for the port."""
    runner, loop = web.AppRunner(routes.application(), shutdown_timeout=1.0), asyncio.get_running_loop()
    await runner.setup()
    accept = partial(
        Connection,
        routes.connections,
        runner.server,
        loop=loop,
        access_log=None,
        logger=_WithoutRequests(log),
        auto_decompress=False,
        keepalive_timeout=IDLE_TIMEOUT_S,
    )
    try:
        server = await loop.create_server(accept, config.host, config.port, backlog=128)
    except (OSError, ValueError) as error:
        raise StreamlearnError(
            f"can't serve on {config.host}:{config.port} ({error}): change serve.host or serve.port"
        ) from None
    host = f"[{config.host}]" if ":" in config.host else config.host
    try:
        yield f"http://{host}:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        # aiohttp's own shutdown stops reading, also of a body that is on its way.
        with suppress(TimeoutError):
            await asyncio.wait_for(routes.drain(), _SHUTDOWN_TIMEOUT_S)
        await runner.cleanup()
