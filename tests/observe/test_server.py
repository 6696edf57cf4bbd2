"""The worker's server for probes and metrics."""

import socket
import urllib.request
from contextlib import ExitStack

from streamlearn.config.settings import MetricsConfig
from streamlearn.observe import server
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from tests.support.foreign import config_with


def test_past_the_limit_on_connections_the_oldest_is_closed_for_a_probe(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(server._Handler, "timeout", None)
    with server.serve(MetricsConfig(port=0), Metrics(config_with()), Health()) as url, ExitStack() as stack:
        address = "127.0.0.1", int(url.rpartition(":")[2])
        oldest, newer = (stack.enter_context(socket.create_connection(address, 60)) for _ in range(2))
        assert stack.enter_context(urllib.request.urlopen(f"{url}/healthz", timeout=60)).read() == b"ok\n"
        assert oldest.recv(1) == b""
        newer.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert newer.recv(1000).startswith(b"HTTP/1.0 200")
