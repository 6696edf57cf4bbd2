"""Fixtures for what tests need from outside: Apache Kafka and the public data sets."""

import contextlib
import gc
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest

from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS
from tests.support import forking
from tests.support.broker import Broker, RunningBroker
from tests.support.broker_runtimes import NoKafkaError, find_runtime
from tests.support.deployment import Deployment
from tests.support.servers import unavailable, wait_until

DEFAULT_DATA_DIR = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_configure():
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    # The system libraries of macOS aren't safe in a fork.
    forking.is_enabled = sys.platform == "linux"


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka_runtime" in item.fixturenames:
            item.add_marker(pytest.mark.broker)


@pytest.fixture(autouse=True)
def no_schema_is_left_pending():
    """Its thread would go on asking, and warn into the output of whichever test comes later."""
    yield
    wait_until(lambda: all(own.name != "registry" for own in threading.enumerate()), "the registry's thread to end", 10)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets: STREAMLEARN_DATA, or ../shared/data beside the checkout."""
    folder = Path(os.environ.get("STREAMLEARN_DATA") or DEFAULT_DATA_DIR).resolve()
    if not folder.is_dir():
        unavailable(f"needs the data sets, which are not in {folder}: set STREAMLEARN_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def kafka_runtime():
    """Ask for this in a fixture that makes a `Broker` of its own: it marks the test, or skips it."""
    try:
        return find_runtime()
    except NoKafkaError as error:
        return unavailable(str(error))


@pytest.fixture(scope="session")
def broker(kafka_runtime, tmp_path_factory):
    """The broker that all tests share. Give topics and groups names of your own, and don't stop it."""
    directory = tmp_path_factory.mktemp("broker")
    address = os.environ.get("STREAMLEARN_TEST_BROKER")
    with RunningBroker(directory, address) if address else Broker(directory) as shared:
        yield shared
    shutil.rmtree(directory / "data", ignore_errors=True)


@pytest.fixture
def start_broker(kafka_runtime, tmp_path_factory):
    """Starts a broker for this test alone, to stop, kill or configure. Takes the arguments of `Broker`."""
    with contextlib.ExitStack() as stack:

        def start(directory=None, **options):
            own = Broker(directory or tmp_path_factory.mktemp("broker"), **options)
            stack.callback(shutil.rmtree, own.directory / "data", ignore_errors=True)
            return stack.enter_context(own)

        yield start


@pytest.fixture
def deploy(broker, tmp_path):
    """Makes a `Deployment` on the shared broker, from sections of the configuration."""
    with contextlib.ExitStack() as stack:
        yield lambda **sections: stack.enter_context(Deployment(broker.address, tmp_path, **sections))
