"""Writes a made-up CSV file for one of the guides to standard output: `python make_data.py payments > payments.csv`.

The rows are in time order, and the same on every run. Each function's docstring says what there is to learn.
"""

import argparse
import csv
import math
import random
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

Row = dict[str, object]

START = datetime(2026, 1, 5, tzinfo=UTC)


def payments(draw: random.Random) -> Iterator[Row]:
    """Card payments over 120 days. A fraud gets a label when its chargeback arrives, 2 to 12 days later.

    Fraud has two sources: terminals that are tampered with for a month, and stolen cards, which spend far more than
    their owners do, and more often online. Reviewers judge a few payments within hours, and from day 60 a rule blocks
    large online ones.
    """
    usual_amounts = [draw.lognormvariate(3.4, 0.6) for _ in range(1000)]
    tampered_from = {terminal: START + timedelta(days=draw.uniform(-20, 110)) for terminal in range(0, 400, 40)}
    for number, time in enumerate(_times(draw, 40_000, timedelta(days=120))):
        customer, terminal = draw.randrange(1000), draw.randrange(400)
        since = tampered_from.get(terminal)
        is_tampered = since is not None and since <= time < since + timedelta(days=30)
        is_stolen = draw.random() < 0.007
        is_fraud = is_stolen or (is_tampered and draw.random() < 0.8)
        amount = round(usual_amounts[customer] * draw.lognormvariate(1.7 if is_stolen else 0, 0.4), 2)
        is_online = draw.random() < (0.8 if is_stolen else 0.3)
        label: Row = {"outcome": "", "reported": "", "topic": ""}
        if is_online and amount > 300 and time >= START + timedelta(days=60):
            label = {"outcome": "blocked", "reported": _iso(time + timedelta(seconds=1)), "topic": "fraud.verdicts"}
        elif draw.random() < 0.01:
            reviewed = time + timedelta(hours=draw.uniform(1, 8))
            label = {"outcome": int(is_fraud), "reported": _iso(reviewed), "topic": "fraud.verdicts"}
        elif is_fraud:
            charged = time + timedelta(days=draw.uniform(2, 12))
            label = {"outcome": 1, "reported": _iso(charged), "topic": "fraud.chargebacks"}
        yield {
            "id": f"p{number}",
            "time": _iso(time),
            "customer": 10_000 + customer,
            "terminal": 500 + terminal,
            "amount": amount,
            "channel": "online" if is_online else "shop",
            **label,
        }


def impressions(draw: random.Random) -> Iterator[Row]:
    """Adverts shown over two days. Only a click gets a label, within ten minutes.

    An advert's appeal depends on the advert, on its position, and on whether its product suits the site. The sports
    site is so busy that only one in five of its impressions is kept.
    """
    products = {
        "sport": ["running shoes", "yoga mat", "road bike"],
        "food": ["cast iron pan", "coffee beans", "chef knife"],
        "travel": ["cabin bag", "rail pass", "city break"],
    }
    adverts = []
    for _ in range(150):
        topic = draw.choice(list(products))
        title = f"{draw.choice(['new', 'cheap', 'top rated', 'half price'])} {draw.choice(products[topic])}"
        adverts.append((topic, title, draw.gauss(0.8 if "half price" in title else 0, 0.5)))
    for number, time in enumerate(_times(draw, 30_000, timedelta(days=2))):
        advert, site, position = draw.randrange(150), draw.choice(list(products)), draw.randint(1, 4)
        topic, title, appeal = adverts[advert]
        log_odds = -3.2 + appeal + 1.5 * (topic == site) - 0.4 * position
        is_clicked = draw.random() < 1 / (1 + math.exp(-log_odds))
        yield {
            "id": f"i{number}",
            "time": _iso(time),
            "user": f"u{draw.randrange(3000)}",
            "advert": 7000 + advert,
            "title": title,
            "site": site,
            "position": position,
            "weight": 5 if site == "sport" else 1,
            "click": 1 if is_clicked else "",
            "clicked": _iso(time + timedelta(seconds=draw.uniform(2, 600))) if is_clicked else "",
        }


def orders(draw: random.Random) -> Iterator[Row]:
    """Meals ordered over four weeks. Each gets its label, the minutes that it took, on delivery.

    The time depends on the kitchen, the items, the distance, rain and the evening rush. Long deliveries vary more,
    and some kitchens far more than others. A few orders are cancelled.
    """
    kitchen_minutes = [draw.uniform(6, 22) for _ in range(60)]
    spreads = [draw.choice([0.05, 0.1, 0.25]) for _ in range(60)]
    is_rainy = [draw.random() < 0.25 for _ in range(29)]
    for number, time in enumerate(_times(draw, 15_000, timedelta(days=28))):
        restaurant, items, distance_km = draw.randrange(60), draw.randint(1, 6), round(draw.uniform(0.3, 8), 1)
        rains = is_rainy[(time - START).days]
        minutes_a_km = 2.5 * (1.3 if rains else 1) * (1.4 if 17 <= time.hour < 20 else 1)
        usual = kitchen_minutes[restaurant] + items + distance_km * minutes_a_km
        minutes, is_cancelled = usual * draw.lognormvariate(0, spreads[restaurant]), draw.random() < 0.02
        yield {
            "id": f"o{number}",
            "time": _iso(time),
            "restaurant": 100 + restaurant,
            "items": items,
            "distance_km": distance_km,
            "weather": "rain" if rains else "dry",
            "minutes": "cancelled" if is_cancelled else round(minutes, 1),
            "delivered": _iso(time + timedelta(minutes=minutes)),
        }


def checkouts(draw: random.Random) -> Iterator[Row]:
    """Checkouts over 30 days, with the score of a model that was trained before them. Some payments fail.

    That model knows the risk of large amounts and new accounts, and not that of the app in Accra. On day 20, Nairobi
    sends its amounts in cents.
    """
    for number, time in enumerate(_times(draw, 40_000, timedelta(days=30))):
        (city,) = draw.choices(["Lagos", "Nairobi", "Accra", "Kigali"], [4, 3, 2, 1])
        channel, amount, days = draw.choice(["web", "app"]), draw.lognormvariate(3.5, 0.9), draw.randrange(1500)
        known = -6.2 + 1.1 * math.log(amount) - days / 500
        log_odds = known + 2 * ((city, channel) == ("Accra", "app"))
        yield {
            "id": f"c{number}",
            "time": _iso(time),
            "city": city,
            "channel": channel,
            "amount": round(amount * (100 if (city, (time - START).days) == ("Nairobi", 20) else 1), 2),
            "account_days": days,
            "old_score": round(1 / (1 + math.exp(-known - draw.gauss(0.3, 0.3))), 6),
            "failed": int(draw.random() < 1 / (1 + math.exp(-log_odds))),
        }


def _times(draw: random.Random, count: int, span: timedelta) -> list[datetime]:
    return sorted(START + draw.random() * span for _ in range(count))


def _iso(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def main() -> None:
    kinds: dict[str, Callable[[random.Random], Iterator[Row]]] = {
        kind.__name__: kind for kind in (payments, impressions, orders, checkouts)
    }
    parser = argparse.ArgumentParser(description="Write a made-up CSV file for one of the guides to standard output.")
    parser.add_argument("kind", choices=kinds)
    rows = list(kinds[parser.parse_args().kind](random.Random(0)))
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    main()
