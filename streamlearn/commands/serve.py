"""`streamlearn serve`."""

import asyncio
import logging
import threading
from importlib.util import find_spec
from pathlib import Path

from streamlearn.config.load import load_config
from streamlearn.config.settings import Config
from streamlearn.errors import ConfigError
from streamlearn.kafka.clients import Clients
from streamlearn.serve.follower import Follower
from streamlearn.serve.replicas import Replicas
from streamlearn.shard.shard import Shard

log = logging.getLogger(__name__)


def serve_until(stop: threading.Event, path: Path) -> None:
    """Blocks until `stop` is set. Raises StreamlearnError."""
    config = load_config(path)
    if not find_spec("aiohttp"):
        raise ConfigError("this command needs an extra: pip install 'streamlearn[serve]'")
    Clients(config)
    Shard(config.shard_settings)
    asyncio.run(_serve(config, stop))
    log.info("stopped")


async def _serve(config: Config, stop: threading.Event) -> None:
    from streamlearn.serve.routes import Routes
    from streamlearn.serve.server import listening

    replicas = Replicas()
    async with listening(config.serve, Routes(config, replicas)) as url:
        log.info("serving at %s/v1/models/%s:predict, once the model is loaded", url, config.name)
        await asyncio.to_thread(Follower(config, replicas, asyncio.get_running_loop(), stop).run)
