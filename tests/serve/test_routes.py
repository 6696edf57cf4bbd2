"""The HTTP side of `serve`, on shards that the test fills."""

import asyncio
import copy
import http.client
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, closing

import pytest

from streamlearn.config.load import config_from
from streamlearn.config.settings import ServeConfig
from streamlearn.errors import ConfigError
from streamlearn.kafka.partitioners import default_partition
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.serve import connections, routes, server
from streamlearn.serve.instances import MAX_INSTANCES
from streamlearn.serve.replicas import Replica, Replicas
from streamlearn.serve.scoring import Scorer
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state
from tests.support.events import messages_of, ring_events
from tests.support.servers import wait_until
from tests.support.shop import shop_events, with_late_labels

PREDICT, EXPLAIN = "/v1/models/a.b:predict", "/v1/models/a.b:explain"
SHOP = {"categorical": ["zip"], "entities": ["customer"]}
EVENT = {"id": "e", "features": {"x": 2, "y": 0}}


def config_of(model=None, **sections):
    model = {"task": "binary"} | (model or {})
    return config_from({"name": "a.b", "kafka": {"bootstrap.servers": "127.0.0.1:1"}, "model": model, **sections})


def process(config, shard, records):
    formats = RecordFormats(config)
    return Pipeline(shard, formats).process(formats.parse(messages_of(records)))


def trained(config, records):
    process(config, shard := Shard(config.shard_settings), records)
    return shard


class Running:
    def __init__(self, config, shards, partitions=1):
        self.replicas, self._loop, self._stack = Replicas(), asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        for number, shard in enumerate(shards):
            own = tuple(range(number, partitions, len(shards)))
            self.call(self.replicas.replace(number, Replica(shard, own, len(shards))))
        self.call(self.replicas.all_loaded())
        self.routes = routes.Routes(config, self.replicas)
        listening = server.listening(ServeConfig(port=0), self.routes)
        self.port = int(self.call(self._stack.enter_async_context(listening)).rpartition(":")[2])

    def call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    def close(self):
        self.call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(self, path, body=None, headers=None, connection=None):
        with ExitStack() as stack:
            connection = connection or stack.enter_context(closing(self.connect()))
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, data, headers or {})
            self.response = connection.getresponse()
            text = self.response.read()
        return self.response.status, text.decode() if path == "/metrics" else json.loads(text)

    def predict(self, events, path=PREDICT, **more):
        status, answer = self.ask(path, {"instances": events, **more})
        assert status == 200, answer
        return answer["predictions"]


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(closing(Running(*arguments)))


@pytest.fixture
def ring(start):
    return start(config := config_of(), [trained(config, ring_events(300))])


@pytest.mark.parametrize(
    ("model", "sections"),
    [
        ({}, {"features": SHOP | {"exclude": ["request"]}, "records": {"predictions": {"reasons": 2}}}),
        ({"flag_rate": 0.2}, {"features": SHOP, "late_labels": {"window": "5h", "default": 0}}),
        ({"task": "multiclass"}, {"features": SHOP, "records": {"predictions": {"copy_fields": ["features.zip"]}}}),
        ({"task": "regression"}, {"features": SHOP, "records": {"predictions": {"interval": 0.9}}}),
        ({"learner": "dualsgd"}, {}),
    ],
    ids=["reasons", "a flag rate and a window", "multiclass with copies", "intervals", "no probabilities"],
)
def test_an_answer_is_what_the_topic_would_get_next_and_changes_nothing(start, model, sections):
    config = config_of(model, **sections)
    events = shop_events(config.model.task, 520)
    if config.late_labels.enabled:
        # Otherwise the worker would first close a window, and score at a later step.
        events[480:] = [event | {"time": events[480]["time"]} for event in events[480:]]
    shard = trained(config, events[:500])
    before, running = frozen_state(shard), start(config, [shard])
    answers = running.predict(events[500:])
    for event, answer in zip(events[500:], answers, strict=True):
        next_of = Shard.from_state(copy.deepcopy(shard.to_state()))
        (value,) = process(config, next_of, [event | {"label": None}]).values
        assert answer == json.loads(value) | {"offset": None}
        assert list(answer) == list(json.loads(value))
        assert running.predict([event]) == [answer]
    assert frozen_state(shard) == before


def test_events_are_read_in_the_configured_layout(start):
    config = config_of(records={"events": {"id": "order.no", "features": ".", "label": "fraud"}})
    flat = [{"order": {"no": own["id"]}, "fraud": own["label"], **own["features"]} for own in ring_events(401)]
    shard = trained(config, flat[:400])
    (answer,) = start(config, [shard]).predict(flat[400:])
    assert answer == json.loads(process(config, shard, flat[400:]).values[0]) | {"offset": None}


def test_explain_gives_reasons_for_either_class(ring):
    inside = {"features": {"x": 0.1, "y": 0.4}}
    status, answer = ring.ask(EXPLAIN, {"instances": [EVENT, inside] * 40})
    reasons = [prediction.pop("reasons") for prediction in answer["predictions"]]
    assert (status, answer) == (200, {"predictions": ring.predict([EVENT, inside] * 40), "explanations": reasons})
    assert [prediction["prediction"] for prediction in answer["predictions"][:2]] == [1, 0]
    assert (reasons[0][0]["feature"], all(reasons)) == ("x", True)


def test_requests_that_overlap_each_get_their_own_answers(ring):
    events = ring_events(1200, seed=1)
    expected = ring.predict(events)
    with ThreadPoolExecutor(16) as pool:
        parts = pool.map(lambda at: ring.predict(events[at : at + 3]), range(0, len(events), 3))
    assert [answer for part in parts for answer in part] == expected


def test_requests_that_arrive_together_share_a_call_to_the_model(ring, monkeypatch):
    events, predict, sizes = ring_events(20, seed=1), Scorer.predict, []
    expected, has_paused, may_go_on = ring.predict(events), threading.Event(), threading.Event()
    monkeypatch.setattr(Scorer, "predict", lambda scorer, given: sizes.append(len(given)) or predict(scorer, given))
    with ExitStack() as stack:
        stack.callback(may_go_on.set)
        clients = [stack.enter_context(closing(ring.connect())) for _ in events]
        assert all(ring.ask("/healthz", connection=client)[0] == 200 for client in clients)
        ring._loop.call_soon_threadsafe(lambda: has_paused.set() or may_go_on.wait(60))
        assert has_paused.wait(60)
        for client, event in zip(clients, events, strict=True):
            client.request("POST", PREDICT, json.dumps({"instances": [event]}))
        may_go_on.set()
        assert [json.load(client.getresponse())["predictions"][0] for client in clients] == expected
    assert max(sizes) > len(events) / 2


def test_an_event_goes_to_the_shard_of_its_key_or_partition(start):
    config = config_of({"shards": 2})
    running = start(config, [trained(config, ring_events(count)) for count in (10, 20)], 5)
    events = [EVENT | {"id": number} for number in range(20)]
    partitions = [default_partition(b"%d" % number, 5) for number in range(20)]

    def places(events, **more):
        return [(answer["partition"], answer["step"]) for answer in running.predict(events, **more)]

    expected = [(partition, 10 + 10 * (partition % 2)) for partition in partitions]
    assert len(set(expected)) == 5
    assert places(events) == expected
    assert places([EVENT] * 20, keys=list(map(str, range(20)))) == expected
    assert places([EVENT] * 20, partitions=partitions) == expected


@pytest.mark.parametrize("late", [None, {"window": "5h", "default": 0}])
@pytest.mark.parametrize("events", [ring_events(900), shop_events("binary", 900)], ids=["numbers", "words"])
def test_a_journal_applied_between_requests_gives_the_workers_state(start, events, late):
    config = config_of(late_labels=late)
    records = with_late_labels([{"time": 1_700_000_000} | event for event in events], 20) if late else events
    batches = process(config, worker := Shard(config.shard_settings), records).batches
    running = start(config, [replica := Shard(config.shard_settings)])
    running.call(running.replicas.apply(0, batches))
    assert frozen_state(replica) == frozen_state(worker)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "the JSON is malformed"),
        (b'{"instances": ["\xff"]}', "the body is not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (EVENT, 'the body must be {"instances"'),
        ({"instances": [EVENT, [1, 2]]}, "instances[1]: the record has no features at 'features'"),
        ({"instances": [{"id": 1, "label": 1}]}, "instances[0]: the record has no features at 'features'"),
        ({"instances": [3]}, "instances[0]: the record is a single value"),
        ({"instances": [EVENT | {"id": []}]}, "instances[0]: the id [] is neither a string nor a whole number"),
        ({"instances": [EVENT], "keys": []}, "`keys` must be a list with an item for each instance"),
        ({"instances": [EVENT], "keys": [{}]}, "its key is {}"),
        ({"instances": [EVENT], "partitions": [1]}, "the events topic has 0 to 0"),
        ({"instances": [EVENT] * (MAX_INSTANCES + 1)}, "the limit is 10,000"),
    ],
    ids=range(12),
)
def test_a_bad_request_is_told_why(ring, body, cause):
    status, answer = ring.ask(PREDICT, body)
    assert (status, cause in answer["error"]) == (400, True), answer


@pytest.mark.parametrize("path", [PREDICT, EXPLAIN])
@pytest.mark.parametrize("features", [{"X": 1, "z": "a"}, {"order": {"x": 1}}, {"x": None}, {}], ids=str)
def test_an_event_with_none_of_the_models_fields_is_refused(start, path, features):
    timed = [event | {"time": 1_700_000_000 + at} for at, event in enumerate(ring_events(50))]
    running = start(config := config_of(), [trained(config, timed)])
    instances = [{"features": {"y": 0, "z": 1}}, {"features": features, "time": 1_700_000_100}]
    error = "instances[1]: it has none of the model's fields, which are 'x', 'y'"
    assert running.ask(path, {"instances": instances}) == (400, {"error": error})
    assert running.predict(instances[:1], path)


@pytest.mark.parametrize("value", ["POINT(1 2)", [{"key": "plan", "value": "pro"}]], ids=["point", "map"])
def test_a_field_that_the_model_knows_by_its_parts_is_one_of_its_fields(start, value):
    event = {"features": {"only": value}, "label": 1}
    running = start(config := config_of(), [trained(config, [event] * 5)])
    assert running.predict([event], PREDICT)


def test_the_fields_are_those_that_any_shard_has_learned_by_now(start):
    config = config_of({"shards": 2}, features={"entities": ["card"]})
    running = start(config, [Shard(config.shard_settings) for _ in range(2)], 2)

    def statuses():
        bodies = ({"instances": [{"features": own}], "partitions": [0]} for own in ({"x": 1}, {"tags": ["c", "a"]}))
        return [running.ask(PREDICT, body)[0] for body in bodies]

    def learn(events):
        running.call(running.replicas.apply(1, process(config, Shard(config.shard_settings), events).batches))

    assert statuses() == [200, 200]
    learn(ring_events(20))
    assert statuses() == [200, 400]
    learn([{"features": {"tags": ["a"]}, "label": 1}] * 5)
    assert statuses() == [200, 200]
    running.call(running.replicas.replace(1, Replica(trained(config, [{"features": {"z": 1}, "label": 1}]), (1,), 2)))
    assert statuses() == [400, 400]


def test_a_model_of_the_time_alone_answers_an_event_that_has_only_that(start):
    events = [{"features": {}, "time": 1_700_000_000 + 3600 * at, "label": at % 2} for at in range(20)]
    assert start(config := config_of(), [trained(config, events)]).predict(events[:1])[0]["step"] == 20


def test_the_other_routes(ring):
    assert ring.predict([]) == []
    assert float(ring.response.headers["Streamlearn-Model-Age"]) > 0
    status, model = ring.ask("/v1/models/a.b")
    assert (status, model["name"], model["ready"]) == (200, "a.b", True)
    assert model["shards"] == [{"shard": 0, "step": 300, "generation": 0}]
    assert ring.ask("/v1/models") == (200, {"models": ["a.b"]})
    assert [ring.ask(path)[0] for path in ("/", "/healthz", "/readyz", "/v1/models/c", PREDICT)] == [200] * 3 + [
        404,
        405,
    ]
    assert ring.ask("/v1/models/c:predict", {"instances": []})[0] == 404
    ring.predict([EVENT] * 2), ring.ask(PREDICT, b"")
    metrics = ring.ask("/metrics")[1].splitlines()
    assert {
        'streamlearn_serve_requests_total{code="200",model="a.b",route="predict"} 2.0',
        'streamlearn_serve_requests_total{code="400",model="a.b",route="predict"} 1.0',
        'streamlearn_serve_predictions_total{model="a.b"} 2.0',
        'streamlearn_serve_request_seconds_count{model="a.b"} 2.0',
        'streamlearn_serve_step{model="a.b",partition="0"} 300.0',
    } <= set(metrics)


def test_without_a_model_it_is_alive_and_not_ready(start):
    running = start(config_of(), [])
    assert [running.ask(path)[0] for path in ("/healthz", "/readyz", "/v1/models/a.b")] == [200, 503, 503]
    assert running.ask(PREDICT, {"instances": [EVENT]})[0] == 503


def test_scoring_needs_the_token_which_is_never_logged(start, monkeypatch, caplog):
    monkeypatch.setenv("TOKEN", "hunter2\n")
    monkeypatch.setattr(logging.getLogger("streamlearn"), "propagate", True)
    caplog.set_level(logging.DEBUG)
    config = config_of(serve={"token": "${TOKEN}"})
    running, body = start(config, [trained(config, ring_events(9))]), {"instances": [EVENT]}
    for given in ("", "Bearer", "Bearer hunter", "Basic hunter2", "Bearer é"):
        assert [running.ask(path, body, {"Authorization": given})[0] for path in (PREDICT, EXPLAIN)] == [401, 401]
    assert running.ask(PREDICT, body, {"Authorization": "bearer hunter2"})[0] == 200
    assert [running.ask(path)[0] for path in ("/readyz", "/metrics")] == [200, 200]
    with socket.create_connection(("127.0.0.1", running.port)) as malformed:
        malformed.sendall(b"GET / HTTP/1.1\r\nHost: x\r\nAuthorization : Bearer hunter2\r\n\r\n")
        assert b" 400 " in malformed.recv(1000)
    assert "hunter2" not in caplog.text + repr(config.serve)


def test_a_token_that_is_empty_or_no_text_is_refused(monkeypatch):
    monkeypatch.setenv("TOKEN", "")
    with pytest.raises(ConfigError, match=r"serve\.token is empty"):
        routes.Routes(config_of(serve={"token": "${TOKEN}"}), Replicas())
    with pytest.raises(ConfigError, match=r"serve\.token is not usable"):
        config_of(serve={"token": ["hunter2"]})


def headers_alone(running, length):
    own = socket.create_connection(("127.0.0.1", running.port), timeout=60)
    own.sendall(f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode())
    return own


def test_a_body_past_the_limit_is_refused_before_it_comes(ring):
    with headers_alone(ring, routes.MAX_BODY_BYTES + 1) as own:
        assert own.recv(1000).startswith(b"HTTP/1.1 413")
    chunks = iter([b" " * 2**20] * 5)
    assert ring.ask(PREDICT, chunks) == (413, {"error": "the body is over the limit of 4,194,304 bytes"})
    assert ring.ask(PREDICT, b"x", {"Content-Encoding": "gzip"})[0] == 415


def test_a_body_that_never_comes_is_given_up(ring, monkeypatch):
    monkeypatch.setattr(routes, "BODY_TIMEOUT_S", 0.05)
    with headers_alone(ring, 10) as own:
        assert own.recv(1000).startswith(b"HTTP/1.1 408")


def test_large_bodies_in_hand_are_bounded_and_leave_room_for_small_ones(ring, monkeypatch):
    monkeypatch.setattr(routes, "MAX_HELD_BYTES", 2**18)
    large = b'{"instances": []}'.ljust(100_000)
    with ExitStack() as stack:
        for _ in range(17):
            stack.enter_context(headers_alone(ring, 2**20)).sendall(b" " * 16_000)
        wait_until(lambda: ring.ask(PREDICT, large)[0] == 503, "a refusal")
        assert ring.predict([EVENT])
    wait_until(lambda: ring.ask(PREDICT, large)[0] == 200, "room")


def test_large_requests_are_decoded_one_at_a_time(ring, monkeypatch):
    score, scoring, most = Scorer.score, set(), []

    async def watched(scorer, instances, *, explains):
        scoring.add(id(instances))
        most.append(len(scoring))
        try:
            return await score(scorer, instances, explains=explains)
        finally:
            scoring.remove(id(instances))

    monkeypatch.setattr(Scorer, "score", watched)
    with ThreadPoolExecutor(6) as pool:
        assert list(map(len, pool.map(ring.predict, [[EVENT] * 5000] * 6))) == [5000] * 6
    assert most == [1] * 6


def test_stopping_waits_for_a_body_that_is_on_its_way(ring):
    body = json.dumps({"instances": [EVENT]}).encode()
    with headers_alone(ring, len(body)) as own, ThreadPoolExecutor(1) as pool:
        # Requests are taken in order, so the first is in hand once this has its answer.
        ring.predict([EVENT])
        stopped = pool.submit(ring.call, ring._stack.aclose())
        wait_until(lambda: is_refused(ring.port), "the port closing")
        own.sendall(body)
        assert own.recv(1000).startswith(b"HTTP/1.1 200")
        stopped.result()


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port))


def test_past_the_limit_on_connections_the_most_silent_is_closed(ring, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 3)
    with ExitStack() as stack:
        first, second, third, probe = (stack.enter_context(closing(ring.connect())) for _ in range(4))
        order = (first, second, third, first, probe, first, third)
        assert [ring.ask("/healthz", connection=own)[0] for own in order] == [200] * 7
        assert second.sock.recv(1) == b""


@pytest.mark.parametrize(("path", "count"), [(EXPLAIN, 1), (PREDICT, 1000)])
def test_probes_are_answered_during_a_long_request_which_keeps_its_connection(ring, monkeypatch, path, count):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(routes, "MAX_REQUESTS", 1)
    predict, has_begun, may_end = Shard.predict, threading.Event(), threading.Event()

    def held(*arguments, **options):
        has_begun.set()
        assert may_end.wait(60)
        return predict(*arguments, **options)

    monkeypatch.setattr(Shard, "predict", held)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        stack.callback(may_end.set)
        answer = pool.submit(ring.predict, [EVENT] * count, path)
        assert has_begun.wait(60)
        for probe in ("/healthz", "/readyz", "/metrics"):
            assert ring.ask(probe, connection=stack.enter_context(closing(ring.connect())))[0] == 200
        assert ring.ask(PREDICT, {"instances": [EVENT]}) == (503, {"error": "there are too many requests at once"})
        may_end.set()
        assert len(answer.result()) == count


def never_read(running, request):
    own = socket.socket()
    own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    own.connect(("127.0.0.1", running.port))
    wait_until(lambda: running.routes.connections.open, "the connection")
    (transport,) = running.routes.connections.open.values()
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
    own.sendall(request)
    return own


MANY = json.dumps({"instances": [EVENT] * 300}).encode()
SCRAPES = b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 20
ASKS_FOR_MANY = f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(MANY)}\r\n\r\n".encode() + MANY


@pytest.mark.parametrize("asked", [ASKS_FOR_MANY, SCRAPES], ids=["one", "many"])
def test_a_client_that_doesnt_read_its_answers_is_dropped(ring, monkeypatch, asked):
    monkeypatch.setattr(connections, "ANSWER_TIMEOUT_S", 0.05)
    with never_read(ring, asked):
        wait_until(lambda: not ring.routes.connections.open, "the client being dropped")


def test_unread_answers_are_bounded_and_leave_room_for_small_ones(ring, monkeypatch):
    monkeypatch.setattr(routes, "MAX_UNREAD_BYTES", 2**14)
    monkeypatch.setattr(connections, "ANSWER_TIMEOUT_S", 600)
    with never_read(ring, ASKS_FOR_MANY):
        refusal = 503, {"error": "too many answers are waiting to be read"}
        wait_until(lambda: ring.ask(PREDICT, MANY) == refusal, "a refusal")
        assert ring.predict([EVENT])
    wait_until(lambda: ring.ask(PREDICT, MANY)[0] == 200, "room")


@pytest.mark.parametrize("count", [1, 3, 100, 2000])
def test_a_context_gives_each_instance_what_it_lacks(start, count):
    config = config_of(features=SHOP, records={"predictions": {"copy_fields": ["features.zip"]}})
    events = shop_events("binary", 500)
    running = start(config, [trained(config, events)])
    shared = {"customer": "customer-3", "note": "refund please", "tags": ["new"], "zip": 10_001, "amount": 1}
    own = [
        {"merchant": f"merchant-{at % 30}", "amount": at or None} | ({"tags": []} if at % 2 else {})
        for at in range(count)
    ]
    context, time = {"features": shared, "time": events[-1]["time"]}, {"time": events[-1]["time"]}
    answers = running.predict([{"id": at, "features": row} for at, row in enumerate(own)], context=context)
    assert answers == running.predict([{"id": at, "features": shared | row, **time} for at, row in enumerate(own)])
    assert answers != running.predict([{"id": at, "features": row, **time} for at, row in enumerate(own)])


def test_reading_one_instance_takes_nothing_from_the_context_of_the_next(start):
    config = config_of(records={"events": {"features": ".", "time": "meta.at"}})
    events = [{"x": at % 5, "meta": {"at": 1_700_000_000 + 3600 * at}, "label": at % 24 > 12} for at in range(600)]
    running = start(config, [trained(config, events)])
    first, second = running.predict([{"x": 1}, {"x": 1}], context={"meta": {"at": 1_700_000_000}})
    assert first == second == running.predict([{"x": 1, "meta": {"at": 1_700_000_000}}])[0]


def wrapped(payload):
    return {"schema": {"type": "struct", "fields": []}, "payload": payload}


@pytest.mark.parametrize("shared", [{"x": 2}, {"payload": {"x": 2}}, wrapped({"x": 2})])
def test_a_context_meets_its_instances_within_their_envelopes(start, shared):
    config = config_of(records={"events": {"envelope": "connect", "features": "."}})
    events = [{"id": at, **event["features"], "label": event["label"]} for at, event in enumerate(ring_events(300))]
    running = start(config, [trained(config, events)])
    answers = running.predict([{"y": 0}, wrapped({"y": 2})], context=shared)
    assert answers == running.predict([{"x": 2, "y": 0}, {"x": 2, "y": 2}])
    assert answers != running.predict([{"y": 0}, {"y": 2}])


@pytest.mark.parametrize(
    ("layout", "context", "own", "cause"),
    [
        ({}, {"features": {"x": 1}}, {"id": 1, "y": 1}, "instances[0]: the layout reads nothing at 'y'"),
        ({}, {"features": [1, 2]}, {"features": [3]}, "`context`: its features must be an object"),
        ({"features": "a.b"}, {"a": {"x": 1}}, {"a": {"b": {"y": 1}}}, "`context`: the layout reads nothing at 'a.x'"),
        ({"features": "a.b"}, {"a.b": {"x": 1}}, {"a": {"b": {"y": 1}}}, "nest 'a.b' in different ways"),
        ({"envelope": "debezium"}, {"x": 1}, {"op": "c", "after": {"y": 1}}, "reads nothing at 'x'"),
        ({"envelope": "debezium"}, {"after": {"x": 1}}, {"op": "c", "after": '{"y": 1}'}, "`context` has an object"),
    ],
    ids=["a flat instance", "lists", "a nested key", "a dotted key", "beside an envelope", "a document as text"],
)
def test_a_context_never_hides_fields_that_would_go_unread(start, layout, context, own, cause):
    config = config_of(records={"events": layout})
    status, answer = start(config, [Shard(config.shard_settings)]).ask(
        PREDICT, {"context": context, "instances": [own]}
    )
    assert status == 400
    assert cause in answer["error"]


def test_inputs_stand_for_instances(ring):
    assert ring.ask(PREDICT, {"inputs": [EVENT]}) == ring.ask(PREDICT, {"instances": [EVENT]})
    assert ring.response.status == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"instances": [EVENT], "contxt": {}}, "the unknown key 'contxt': expected instances, inputs, context, keys"),
        ({"instances": [EVENT], "inputs": [EVENT]}, "not both"),
        ({"inputs": {"x": [1]}}, "the body must be"),
        ({"instances": [EVENT], "context": [1]}, "`context` must be an object"),
        ({"instances": [EVENT] * 5000, "context": {"a": "b" * 5000}}, "the limit is 16,777,216"),
        ({"instances": [EVENT], "context": {"x": 1}}, "the layout reads nothing at 'x'"),
    ],
    ids=["a misspelt key", "both lists", "columns", "a list for a context", "a huge context", "bare features"],
)
def test_a_request_that_may_not_mean_what_it_would_get_is_refused(ring, body, cause):
    status, answer = ring.ask(PREDICT, body)
    assert status == 400
    assert cause in answer["error"]
