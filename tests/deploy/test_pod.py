import re

from tests.support.deployment import STREAMLEARN
from tests.support.pod import exercise_pod, rendered_pod
from tests.support.servers import Server


def test_a_worker_runs_on_the_charts_configuration_arguments_and_environment(broker, tmp_path):
    pod = rendered_pod(broker, tmp_path / "volumes")

    def mounted(text):
        """Mounting takes root, so each mount path is replaced with its volume's folder."""
        paths = "|".join(sorted(map(re.escape, pod.mounts), key=len, reverse=True))
        return re.sub(paths, lambda path: str(pod.mounts[path[0]].folder), text)

    config = pod.mounts["/etc/streamlearn"].folder / "config.yaml"
    config.write_text(mounted(config.read_text()))
    command = [*STREAMLEARN, *map(mounted, pod.container["args"])]
    environment = {name: mounted(value) for name, value in pod.environment.items()}
    # The image has its code compiled already, and the tests' own cache stands in for that.
    del environment["NUMBA_CACHE_DIR"]
    assert not pod.mounts[pod.environment["NUMBA_CACHE_DIR"]].read_only
    with Server(command, tmp_path / "log", env=environment, cwd=tmp_path) as worker:
        exercise_pod(pod, worker, broker)
