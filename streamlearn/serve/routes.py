"""KServe's V1 protocol, the probes and the metrics."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from weakref import WeakSet

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from streamlearn.codecs.record import encode_copied
from streamlearn.config.references import expanded
from streamlearn.config.settings import Config
from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.serve.instances import InstanceReader
from streamlearn.serve.metrics import ServeMetrics
from streamlearn.serve.replicas import Replicas
from streamlearn.serve.scoring import NoModel, Scorer

MAX_BODY_BYTES = 4 * 2**20
# Of all requests in hand together.
MAX_HELD_BYTES = 32 * 2**20
BODY_TIMEOUT_S = 10.0
AGE_HEADER = "Streamlearn-Model-Age"


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Routes:
    """The handlers. Scoring needs the token, if there is one. Creating one raises ConfigError."""

    def __init__(self, config: Config, replicas: Replicas) -> None:
        self._name, self._replicas, self._token = config.name, replicas, _token_of(config)
        self._reader, self._scorer = InstanceReader(config), Scorer(config, replicas)
        self.metrics, self._registry = ServeMetrics(config.name, replicas), CollectorRegistry()
        self._registry.register(self.metrics)
        ProcessCollector(registry=self._registry)
        # Connections past the limit, which may only probe and scrape.
        self.surplus: WeakSet[object] = WeakSet()
        self._held_bytes = 0

    def application(self) -> web.Application:
        application, model = web.Application(client_max_size=MAX_BODY_BYTES), f"/v1/models/{self._name}"
        application.add_routes(
            [
                web.post(f"{model}:predict", self._scoring("predict")),
                web.post(f"{model}:explain", self._scoring("explain")),
                web.get(model, self._model),
                web.get("/v1/models", self._models),
                *(web.get(path, self._alive) for path in ("/", "/healthz")),
                web.get("/readyz", self._model),
                web.get("/metrics", self._metrics),
                web.route("*", "/{path:.*}", self._unknown),
            ]
        )
        return application

    def _scoring(self, route: str) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            try:
                response = await self._score(request, explains=route == "explain")
            except Refusal as refusal:
                response = _refusing(refusal)
            self.metrics.requests[route, response.status] += 1
            return response

        return handle

    async def _score(self, request: web.Request, *, explains: bool) -> web.Response:
        started_s, size = time.perf_counter(), self._admit(request)
        self._held_bytes += size
        try:
            instances = self._reader.read(await _body_of(request), self._replicas.partition_count)
            predictions = await self._scorer.score(instances, explains=explains)
        except InputError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None
        except NoModel as error:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None
        finally:
            self._held_bytes -= size
        answer: dict[str, Any] = {"predictions": predictions}
        if explains:
            answer["explanations"] = [prediction["reasons"] for prediction in predictions]
        response = _json(answer, headers={AGE_HEADER: f"{self._replicas.age_s:.3f}"})
        self.metrics.scored(len(predictions), time.perf_counter() - started_s)
        return response

    def _admit(self, request: web.Request) -> int:
        """The most that the body can take. Raises Refusal, before any of it is read."""
        if self._token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                given.strip().encode(errors="replace"), self._token
            ):
                raise Refusal(HTTPStatus.UNAUTHORIZED, "send `Authorization: Bearer TOKEN`, with serve.token")
        size = MAX_BODY_BYTES if request.content_length is None else request.content_length
        if size > MAX_BODY_BYTES:
            raise _too_large()
        if "Content-Encoding" in request.headers:
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the body without Content-Encoding")
        if request.protocol in self.surplus or self._held_bytes + size > MAX_HELD_BYTES:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "there are too many connections or large requests at once")
        if not self._replicas.is_ready:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"model {self._name} is not ready: compiling or loading")
        return size

    async def _model(self, request: web.Request) -> web.Response:
        replicas = self._replicas
        shards = [
            {"shard": number, "step": replica.shard.model.learned, "generation": replica.shard.generation}
            for number, replica in sorted(replicas.by_number.items())
        ]
        answer = {"name": self._name, "ready": replicas.is_ready, "age_seconds": replicas.age_s, "shards": shards}
        return _json(answer, HTTPStatus.OK if replicas.is_ready else HTTPStatus.SERVICE_UNAVAILABLE)

    async def _models(self, request: web.Request) -> web.Response:
        return _json({"models": [self._name]})

    async def _alive(self, request: web.Request) -> web.Response:
        return _json({"status": "alive"})

    async def _metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(self._registry), headers=headers)

    async def _unknown(self, request: web.Request) -> web.Response:
        model = f"/v1/models/{self._name}"
        if request.path in (f"{model}:predict", f"{model}:explain"):
            return _json({"error": "this takes POST"}, HTTPStatus.METHOD_NOT_ALLOWED, {"Allow": "POST"})
        cause = f"there is no {request.method} {quoted(request.path, 300)}: try POST {model}:predict"
        return _json({"error": cause}, HTTPStatus.NOT_FOUND)


def _token_of(config: Config) -> bytes | None:
    if config.serve.token is None:
        return None
    if not (token := expanded(config.serve.token, "serve.token").strip()):
        raise ConfigError("serve.token is empty: set what it refers to, or remove the key to serve without a token")
    return token.encode(errors="replace")


async def _body_of(request: web.Request) -> bytes:
    try:
        if request.content.is_eof():
            return await request.read()
        async with asyncio.timeout(BODY_TIMEOUT_S):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise _too_large() from None
    except TimeoutError:
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, f"the body didn't come within {BODY_TIMEOUT_S:g} s") from None
    except (ConnectionError, web.RequestPayloadError):
        raise Refusal(HTTPStatus.BAD_REQUEST, "the body was cut short") from None


def _too_large() -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")


def _refusing(refusal: Refusal) -> web.Response:
    response = _json({"error": str(refusal)}, refusal.status)
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif refusal.status == HTTPStatus.SERVICE_UNAVAILABLE:
        # The client's next connection may reach another replica.
        response.headers["Retry-After"] = "1"
        response.force_close()
    return response


def _json(answer: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        body=encode_copied(answer), status=int(status), headers=headers, content_type="application/json"
    )
