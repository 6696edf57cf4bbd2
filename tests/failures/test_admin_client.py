"""Admin requests on which librdkafka can abort the process."""

import subprocess
import sys

import pytest

from tests.support.deployment import Deployment

# In a process of its own, since the fault is an abort in librdkafka. It waits for a line before each later step.
ASKING = """
import sys
from pathlib import Path
from streamlearn.config.load import load_config
from streamlearn.kafka.clients import Unavailable, retrying
from streamlearn.kafka.cluster import Cluster

first = Cluster(load_config(Path(sys.argv[1])))
cluster = first.with_shards(2)
retrying(cluster.group, 60)
input("answered\\n")
try:
    cluster.group()
except Unavailable:
    print("unanswered")
input()
retrying(first.group, 60)
"""


@pytest.mark.slow
def test_the_process_survives_the_brokers_return(start_broker, tmp_path):
    broker = start_broker()
    with Deployment(broker.address, tmp_path) as deployment:
        command = [sys.executable, "-c", ASKING, deployment.config_path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
            assert process.stdout.readline() == "answered\n"
            broker.kill()
            process.stdin.write("\n")
            assert process.stdout.readline() == "unanswered\n"
            broker.start()
            process.stdin.write("\n")
            assert process.wait(90) == 0


def test_a_worker_outlives_a_cluster_whose_every_broker_is_fenced(start_broker, tmp_path):
    broker = start_broker()
    with Deployment(broker.address, tmp_path) as deployment:
        worker = deployment.create_topics().start_worker().wait_ready()
        broker.run_tool("org.apache.kafka.tools.ClusterTool", "unregister", "-b", broker.address, "--id", 1)
        worker.wait_until(lambda: worker.get("/readyz")[0] == 503, "the worker missing Kafka")
        result = deployment.command("status")
        assert (result.returncode, "can't reach Kafka" in result.stderr) == (1, True)
        assert worker.running
