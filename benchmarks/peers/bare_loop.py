"""The ceiling: copies one partition's records to another topic in transactions, and decodes nothing.

Its one argument is the JSON that `benchmarks/contenders.py` writes.
"""

import gc
import json
import signal
import sys
import threading
import time

from confluent_kafka import Consumer, KafkaException, Message, Producer

IDLE_POLL_S = 0.1
# It is slower with more.
BATCH_RECORDS = 2048


def copy_batch(consumer, producer, topic, first):
    batch = [first, *consumer.consume(BATCH_RECORDS - 1, 0)]
    if error := next(filter(None, map(Message.error, batch)), None):
        raise KafkaException(error)
    produce = producer.produce
    for message in batch:
        try:
            produce(topic, message.value(), message.key())
        except BufferError:
            producer.flush()
            produce(topic, message.value(), message.key())
    producer.poll(0)


def main(job):
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    gc.disable()
    address = {"bootstrap.servers": job["address"]}
    reading = {"group.id": job["group"], "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(address | job["consumer"] | reading)
    producer = Producer(address | job["producer"] | {"transactional.id": job["group"]})
    producer.init_transactions()
    consumer.subscribe([job["events"]])
    while not stop.is_set():
        if (first := consumer.poll(IDLE_POLL_S)) is None:
            continue
        producer.begin_transaction()
        due_s = time.monotonic() + job["commit_interval_s"]
        while first is not None:
            copy_batch(consumer, producer, job["predictions"], first)
            left_s = due_s - time.monotonic()
            first = consumer.poll(left_s) if left_s > 0 else None
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        producer.commit_transaction()
    consumer.close()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
