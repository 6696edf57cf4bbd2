"""`streamlearn serve` against the same server answering a constant, and how far it is behind the worker.

python -m benchmarks.serve requests     one event a request, at several numbers of connections
python -m benchmarks.serve following    the worker takes 10,000 events a second
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import re
import selectors
import socket
import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from aiohttp import web
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from benchmarks.harness import (
    STEADY_RECORDS_PER_S,
    add_broker_option,
    hardware,
    note,
    open_bench,
    print_table,
    send_steadily,
    spread,
)
from streamlearn.config.load import load_config
from streamlearn.serve.replicas import Replicas
from streamlearn.serve.routes import AGE_HEADER, Routes
from streamlearn.serve.server import listening
from tests.support.deployment import Serve
from tests.support.servers import free_port
from tests.support.shop import shop_events

LEARNED = 20_000
CONNECTIONS = (1, 8, 64)
_LENGTH = re.compile(rb"Content-Length: (\d+)")


def number_events(count):
    points = np.random.default_rng(0).normal(size=(count, 10)).round(4).tolist()
    return [
        {"id": str(at), "features": {f"x{n}": x for n, x in enumerate(row)}, "label": int(row[0] * row[1] > row[2])}
        for at, row in enumerate(points)
    ]


def payment_events(count):
    random = np.random.default_rng(0)
    columns = random.lognormal(3, size=count), random.integers(5000, size=count), random.integers(300, size=count)
    return [
        {
            "id": str(at),
            "features": {"amount": round(amount, 2), "customer": f"c{customer}", "shop": f"s{shop}", "items": at % 5},
            "time": 1_700_000_000 + at,
            "label": int(amount > 40 and shop % 4 == 0),
        }
        for at, (amount, customer, shop) in enumerate(zip(*(column.tolist() for column in columns), strict=True))
    ]


# Each with its `features` section.
STREAMS = {
    "10 numbers": (number_events, {}),
    "Ids, an entity and a time": (payment_events, {"entities": ["customer"]}),
    "Ids, text, tags and dates": (
        lambda count: shop_events("binary", count),
        {"categorical": ["zip"], "entities": ["customer"]},
    ),
}


def serve_constant(config_path):
    """The product's server and routes, but that a request's body is only read, and the answer is always the same."""

    class Constant(Routes):
        async def _score(self, request, *, explains):
            await request.read()
            return web.Response(body=b'{"predictions":[{"prediction":0}]}', content_type="application/json")

    async def run():
        config, replicas = load_config(config_path), Replicas()
        replicas.is_ready = True
        async with listening(config.serve, Constant(config, replicas)):
            await asyncio.Event().wait()

    asyncio.run(run())


def load(server, events, connections, seconds):
    """Requests a second and their p99, with each connection asking again as soon as it has its answer.

    The client is bare sockets. A slower one would add the same time to both servers, and flatter the ratio.
    """
    bodies = [json.dumps({"instances": [event]}).encode() for event in events]
    head = f"POST {server.path}:predict HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: "
    requests = [b"%s%d\r\n\r\n%s" % (head.encode(), len(body), body) for body in bodies]
    times_s, sent_s, address = [], {}, ("127.0.0.1", int(server.url.rpartition(":")[2]))
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(connections):
            own = stack.enter_context(socket.create_connection(address))
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(own, selectors.EVENT_READ)
            sent_s[own] = time.perf_counter()
            own.sendall(requests[0])
        started_s = now_s = time.perf_counter()
        while sent_s:
            for key, _ in selector.select():
                own, answer = key.fileobj, key.fileobj.recv(65_536)
                while len(answer.partition(b"\r\n\r\n")[2]) < int(_LENGTH.search(answer)[1]):
                    answer += own.recv(65_536)
                assert answer.startswith(b"HTTP/1.1 200"), answer
                times_s.append((now_s := time.perf_counter()) - sent_s.pop(own))
                if now_s < started_s + seconds:
                    sent_s[own] = now_s
                    own.sendall(requests[len(times_s) % len(requests)])
    return len(times_s) / (now_s - started_s), 1000 * float(np.quantile(times_s, 0.99))


def load_by_library(server, events, seconds):
    """The same for one connection of Python's own HTTP client, which encodes each event and decodes each answer."""
    connection, times_s = http.client.HTTPConnection(server.url.removeprefix("http://")), []
    started_s = now_s = time.perf_counter()
    while now_s < started_s + seconds:
        body = json.dumps({"instances": [events[len(times_s) % len(events)]]}).encode()
        connection.request("POST", f"{server.path}:predict", body, {"Content-Type": "application/json"})
        assert json.load(connection.getresponse())["predictions"]
        times_s.append(time.perf_counter() - now_s)
        now_s += times_s[-1]
    connection.close()
    return len(times_s) / (now_s - started_s), 1000 * float(np.quantile(times_s, 0.99))


def trained(bench, stack, stream):
    make, features = STREAMS[stream]
    deployment = stack.enter_context(bench.deployment(model={"task": "binary"}, features=features))
    deployment.send(events := make(LEARNED))
    deployment.start_worker().wait_for("learned_total", LEARNED)
    return deployment, deployment.start_serve().wait_current(), events


def time_requests(bench, options):
    rows = []
    for stream in STREAMS:
        note(stream)
        with ExitStack() as stack:
            deployment, real, events = trained(bench, stack, stream)
            events = [{key: own for key, own in event.items() if key != "label"} for event in events[-2000:]]
            path = deployment.write_config(serve={"port": free_port()})
            constant = stack.enter_context(Serve(path, (sys.executable, "-m", __spec__.name))).wait_ready()
            clients = {count: partial(load, connections=count) for count in CONNECTIONS}
            for connections, client in (clients | {"1, by http.client": load_by_library}).items():
                rounds = [
                    [client(server, events, seconds=options.seconds) for server in (constant, real)]
                    for _ in range(options.rounds)
                ]
                (base_rates, base_p99s), (rates, p99s) = np.array(rounds).transpose(1, 2, 0)
                rate, p99 = statistics.median(rates), statistics.median(p99s)
                ratios = spread(rates / base_rates, ".2f"), spread(p99s / base_p99s, ".1f")
                rows.append([stream, connections, f"{rate:,.0f}", ratios[0], f"{p99:.2f}", ratios[1]])
    header = ["Events", "Connections", "Requests a second", "Of the constant's", "p99, ms", "Times the constant's"]
    print_table(f"Medians and ranges of {options.rounds} alternating rounds of {options.seconds:g} s.", header, rows)


def behind_s(deployment, server, body, last_step):
    """From when a committed reader sees a step among the predictions until `serve` answers with a later one.

    Also gives the ages that it reported, and how long its answers to `body` took.
    """
    properties = {"group.id": "watch", "isolation.level": "read_committed", "fetch.wait.max.ms": 10}
    consumer = Consumer({"bootstrap.servers": deployment.address, "fetch.queue.backoff.ms": 10, **properties})
    consumer.assign([TopicPartition(deployment.topics.predictions, 0, OFFSET_END)])
    connection, unseen, delays_s, ages_s, step = http.client.HTTPConnection(server.url[7:]), [], [], [], 0
    waits_s = []
    while step < last_step:
        if messages := consumer.consume(100_000, 0.02):
            unseen.append((json.loads(messages[-1].value())["step"], time.monotonic()))
        asked_s = time.monotonic()
        connection.request("POST", f"{server.path}:predict", body)
        response = connection.getresponse()
        step = json.load(response)["predictions"][0]["step"]
        waits_s.append(time.monotonic() - asked_s)
        ages_s.append(float(response.headers[AGE_HEADER]))
        delays_s += [time.monotonic() - seen_s for own, seen_s in unseen if own < step]
        unseen = [pair for pair in unseen if pair[0] >= step]
    consumer.close()
    return delays_s, ages_s, waits_s


def time_following(bench, options):
    rows, count = [], int(options.seconds * STEADY_RECORDS_PER_S)
    for stream in STREAMS:
        note(stream)
        with ExitStack() as stack:
            deployment, server, events = trained(bench, stack, stream)
            values = [json.dumps(event).encode() for event in events]
            place = argparse.Namespace(address=deployment.address, topics=deployment.topics)
            sender = multiprocessing.get_context("spawn").Process(target=send_steadily, args=(place, values, count))
            sender.start()
            started_s = time.monotonic()
            body = b'{"instances": [%s]}' % values[0]
            delays_s, ages_s, waits_s = behind_s(deployment, server, body, LEARNED + count)
            rate = count / (time.monotonic() - started_s)
            sender.join()
            figures = (statistics.median(delays_s), max(delays_s), statistics.median(ages_s), max(ages_s))
            waits = ", ".join(f"{1000 * wait_s:.1f}" for wait_s in np.quantile(waits_s, [0.5, 0.99]))
            rows.append([stream, f"{rate:,.0f}", *(f"{figure:.2f}" for figure in figures), waits])
    header = ["Events", "Learned a second", "Behind, median s", "Most", "Reported age, median s", "Most"]
    header.append("A request's median and p99, ms")
    print_table(f"{count:,} labelled events, sent at {STEADY_RECORDS_PER_S:,} a second.", header, rows)


def main():
    if sys.argv[1:2] == ["serve"]:
        return serve_constant(Path(sys.argv[-1]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["requests", "following"])
    parser.add_argument("--seconds", type=float, help="of a round of requests (1), or of the stream (70)")
    parser.add_argument("--rounds", type=int, default=7)
    add_broker_option(parser)
    options = parser.parse_args()
    options.seconds = options.seconds or (1 if options.what == "requests" else 70)
    with open_bench(options.broker) as bench:
        print(hardware(), bench.description)
        return (time_requests if options.what == "requests" else time_following)(bench, options)


if __name__ == "__main__":
    main()
