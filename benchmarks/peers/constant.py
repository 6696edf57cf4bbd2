"""The server and routes of `serve`, but a request's body is only read, and the answer is always the same.

It takes the arguments of `streamlearn`.
"""

import asyncio
import sys
from pathlib import Path

from aiohttp import web

from streamlearn.config.load import load_config
from streamlearn.serve.replicas import Replicas
from streamlearn.serve.routes import Routes
from streamlearn.serve.server import listening


class Constant(Routes):
    async def _score(self, request, *, explains):
        await request.read()
        return web.Response(body=b'{"predictions":[{"prediction":0}]}', content_type="application/json")


async def main(config_path):
    config, replicas = load_config(config_path), Replicas()
    replicas.is_ready = True
    async with listening(config.serve, Constant(config, replicas)):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[-1])))
