"""`streamlearn serve`: how fast it answers, and how far it is behind the worker."""

import contextlib
import http.client
import itertools
import json
import multiprocessing
import re
import selectors
import socket
import sys
import time
from functools import partial
from urllib.parse import urlsplit

import numpy as np

from benchmarks.bench import STEADY_RECORDS_PER_S, open_bench, predictions_reader, send_steadily
from benchmarks.contenders import PEERS
from benchmarks.measuring import in_turns, note, ratio, spread, spreads
from benchmarks.streams import encoded, number_events, short_texts
from streamlearn.serve.routes import AGE_HEADER
from tests.support.shop import shop_events

LEARNED = 20_000
ASKED = 2000
ASKING_USERS = 50
CONTENT_LENGTH = re.compile(rb"Content-Length: (\d+)")


def payment_events(count):
    random = np.random.default_rng(0)
    columns = random.lognormal(3, size=count), random.integers(5000, size=count), random.integers(300, size=count)
    for number, (amount, customer, shop) in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        features = {"amount": round(amount, 2), "customer": f"c{customer}", "shop": f"s{shop}", "items": number % 5}
        label = int(amount > 40 and shop % 4 == 0)
        yield {"id": str(number), "features": features, "time": 1_700_000_000 + number, "label": label}


# Each gives so many events, and has its `features` section.
STREAMS = {
    "numbers": (lambda count: number_events(10)[:count], {}),
    "ids": (payment_events, {"entities": ["customer"]}),
    "text": (partial(shop_events, "binary"), {"categorical": ["zip"], "entities": ["customer"]}),
}


@contextlib.contextmanager
def trained(bench, make, features):
    """Gives a deployment whose worker has learned some events, its `serve`, and those events."""
    events = list(make(LEARNED))
    with bench.backlog(encoded(events), LEARNED, features=features) as deployment:
        deployment.start_worker().wait_for("learned_total", LEARNED)
        yield deployment, deployment.start_serve().wait_current(), events


def read_answer(connection):
    answer = connection.recv(65_536)
    if not answer.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"a request was refused: {answer}")
    while len(answer.partition(b"\r\n\r\n")[2]) < int(CONTENT_LENGTH.search(answer)[1]):
        answer += connection.recv(65_536)


def load(server, bodies, connections, seconds):
    """Each connection asks again as soon as it has its answer.

    The client is bare sockets. A slower one would add the same time to both servers, and flatter the ratio.
    """
    head = f"POST {server.path}:predict HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: "
    messages = [b"%s%d\r\n\r\n%s" % (head.encode(), len(body), body) for body in bodies]
    waits_s, sent_s = [], {}

    def ask(connection):
        sent_s[connection] = time.perf_counter()
        connection.sendall(messages[len(waits_s) % len(messages)])

    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(server.url).port)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ)
            ask(connection)
        started_s = now_s = time.perf_counter()
        while sent_s:
            for key, _ in selector.select():
                read_answer(key.fileobj)
                now_s = time.perf_counter()
                waits_s.append(now_s - sent_s.pop(key.fileobj))
                if now_s < started_s + seconds:
                    ask(key.fileobj)
    return {"requests_per_s": len(waits_s) / (now_s - started_s), "p99_ms": 1000 * np.quantile(waits_s, 0.99)}


def requests(streams=STREAMS, seconds=1.0, rounds=11):
    """`serve`'s rate and p99 with one event a request, against the same server answering a constant."""
    figures = {}
    with open_bench() as bench:
        for name, stream in streams.items():
            with trained(bench, *stream) as (deployment, server, events):
                unlabelled = ({key: event[key] for key in event if key != "label"} for event in events[-ASKED:])
                bodies = encoded({"instances": [event]} for event in unlabelled)
                constant = deployment.start_serve((sys.executable, PEERS / "constant.py")).wait_ready()
                for connections in (1, 8, 64):
                    measure = partial(load, bodies=bodies, connections=connections, seconds=seconds)
                    runs = in_turns(measure, {"serve": server, "constant": constant}, rounds)
                    ratios = {figure: ratio(runs, figure, "serve", "constant") for figure in runs["serve"]}
                    figures[f"{name}, {connections} at once"] = spreads(runs)["serve"] | {"against_constant": ratios}
    return figures


def users(count, seed=0):
    """Each has 20 fields: 13 numbers, 6 ids and a short text."""
    random = np.random.default_rng(seed)
    for query in short_texts(random, count):
        numbers = {f"n{place}": number for place, number in enumerate(random.normal(size=13).round(4).tolist())}
        sizes = {"user": 5000, "city": 300, "device": 40, "country": 20, "segment": 10, "channel": 5}
        yield numbers | {name: f"{name}{random.integers(size)}" for name, size in sizes.items()} | {"query": query}


def items(count, seed=0):
    """Each has three fields of its own."""
    random = np.random.default_rng(seed)
    for item, price in zip(random.integers(2000, size=count), random.lognormal(3, size=count).tolist(), strict=True):
        yield {"item": f"i{item}", "category": f"k{item % 30}", "price": round(price, 2)}


def click_events(count):
    noise = np.random.default_rng(2).normal(size=count)
    for number, (user, item) in enumerate(zip(users(count), items(count, 1), strict=True)):
        liking = user["n0"] * (item["price"] < 20) + (user["segment"][-1] == item["category"][-1]) + noise[number]
        yield {"id": str(number), "features": user | item, "label": int(liking > 1)}


# Each makes a request from a user's fields and the candidates' own.
FORMS = {
    "context": lambda user, offered: {"context": {"features": user}} | FORMS["alone"](user, offered),
    "repeated": lambda user, offered: {"instances": [{"features": user | item} for item in offered]},
    "alone": lambda _, offered: {"instances": [{"features": item} for item in offered]},
}


def scores_for(server, request):
    more = {key: value for key, value in request.items() if key != "instances"}
    return [prediction["score"] for prediction in server.predict(request["instances"], **more)]


def candidates(forms=FORMS, instances=100, seconds=1.0, rounds=11):
    """Requests a second on one connection, where each scores many candidates for one user.

    The user has 20 fields and a candidate has 3. In `context` the user's are sent once, in `repeated` they are in every
    instance, and in `alone` they are left out. The first two must give the same scores.
    """
    asked = [(user, list(items(instances, seed))) for seed, user in enumerate(users(ASKING_USERS, 3), 4)]
    bodies = {name: encoded(itertools.starmap(form, asked)) for name, form in forms.items()}
    with open_bench() as bench, trained(bench, click_events, {}) as (_, server, _):
        if "context" in forms:
            shared, repeated = (scores_for(server, FORMS[name](*asked[0])) for name in ("context", "repeated"))
            if not np.allclose(shared, repeated):
                sys.exit("a request with a context got other scores than one with its fields in every instance")
        runs = in_turns(partial(load, server, connections=1, seconds=seconds), bodies, rounds)
    pairs = itertools.combinations(forms, 2)
    return spreads(runs) | {f"{one}_over_{other}": ratio(runs, "requests_per_s", one, other) for one, other in pairs}


def follow(deployment, server, body, last_step):
    """Asks `serve` over and over, until it answers with `last_step`.

    It is behind from when a committed reader sees a step among the predictions until it answers with a later one.
    """
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    behind_s, ages_s, waits_s = [], [], []
    seen_s, step = {}, 0
    with predictions_reader(deployment) as reader, contextlib.closing(connection):
        while step < last_step:
            if messages := reader.consume(100_000, 0.02):
                seen_s[json.loads(messages[-1].value())["step"]] = time.monotonic()
            asked_s = time.monotonic()
            connection.request("POST", f"{server.path}:predict", body)
            response = connection.getresponse()
            step = json.load(response)["predictions"][0]["step"]
            answered_s = time.monotonic()
            waits_s.append(answered_s - asked_s)
            ages_s.append(float(response.headers[AGE_HEADER]))
            for passed in [seen for seen in seen_s if seen < step]:
                behind_s.append(answered_s - seen_s.pop(passed))
    p50_ms, p99_ms = 1000 * np.quantile(waits_s, [0.5, 0.99])
    return {"behind_s": spread(behind_s), "reported_age_s": spread(ages_s), "p50_ms": p50_ms, "p99_ms": p99_ms}


def following(streams=STREAMS, records=700_000):
    """How far `serve` is behind a worker that is sent 10,000 labelled events a second."""
    figures = {}
    with open_bench() as bench:
        for name, stream in streams.items():
            with trained(bench, *stream) as (deployment, server, events):
                note(f"{name}: sending for {records / STEADY_RECORDS_PER_S:.0f} s")
                values = encoded(events)
                arguments = bench.address, deployment.topics.events, values, records
                # On a thread it would hold the GIL while requests are timed.
                sender = multiprocessing.get_context("spawn").Process(target=send_steadily, args=arguments)
                sender.start()
                started_s = time.monotonic()
                figures[name] = follow(deployment, server, b'{"instances": [%s]}' % values[0], LEARNED + records)
                figures[name]["learned_per_s"] = records / (time.monotonic() - started_s)
                sender.join()
    return figures
