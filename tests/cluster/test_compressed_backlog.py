"""The client unpacks a whole fetch at once, however well its records were compressed."""

import subprocess
import sys

import pytest
from confluent_kafka import Producer

# Of 900 KB each, and about 130 KB in all once compressed.
COUNT = 800
READS = """
import sys
from pathlib import Path
from streamlearn.config.load import load_config
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.cluster import Partition
from streamlearn.kafka.fetcher import Fetcher
from streamlearn.kafka.reader import Reader

def peak_mib():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024

cluster, count, polls = Cluster(load_config(Path(sys.argv[1]))), int(sys.argv[2]), [0]
topic, before_mib = cluster.config.topics.events, peak_mib()
fetcher = Fetcher(cluster, 1)
fetcher.start(Partition(topic, 0), 0)
while sum(polls) < count:
    polls += [len(polled.messages) for polled in fetcher.poll(count, 0.1)]
fetcher.close()
reader = Reader(cluster)
polls += [len(messages) for messages in reader.read(topic, 0, 0, count)]
reader.close()
print(sum(polls), max(polls), peak_mib() - before_mib)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_a_backlog_of_repetitive_records_is_unpacked_and_polled_a_little_at_a_time(deploy):
    # A user's limit on what is produced must not stand in the way of small fetches.
    deployment = deploy(kafka={"message.max.bytes": 2_000_000}).create_topics()
    producer = Producer({"bootstrap.servers": deployment.address, "compression.type": "zstd"})
    for at in range(COUNT):
        producer.produce(deployment.topics.events, b'{"features": {"text": "%s"}}' % (b"a" * 900_000), partition=0)
        if at % 50 == 49:
            assert producer.flush(60) == 0
    command = [sys.executable, "-c", READS, deployment.config_path, str(COUNT)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    count, largest_poll, growth_mib = map(int, done.stdout.split())
    assert count == 2 * COUNT
    assert largest_poll < 100
    assert growth_mib < 600
