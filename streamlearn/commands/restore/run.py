"""One run of `restore`."""

from pathlib import Path

from streamlearn.commands.installing import install, refuse_if_running
from streamlearn.commands.output.plain_text import show
from streamlearn.commands.restore.plan import Start, plan
from streamlearn.config.load import load_config
from streamlearn.errors import ConfigError
from streamlearn.kafka.cluster import CONNECT_TIMEOUT_S, Cluster
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.topics import prepare_topics
from streamlearn.state.checkpoint import read_checkpoint
from streamlearn.worker.durable import positions_of


def restore_checkpoints(
    config: Path, checkpoints: list[str], start: Start, relearn: bool, partition: int | None
) -> None:
    """Install the checkpoints, and print where each shard resumes. Raises StreamlearnError."""
    cluster = Cluster(load_config(config))
    loaded = [read_checkpoint(path) for path in checkpoints]
    cluster.connect(CONNECT_TIMEOUT_S)
    layout = prepare_topics(cluster)
    refuse_if_running(cluster)
    targets, count = {}, Sharding(cluster.config, layout.topics).count
    for checkpoint in loaded:
        own = [checkpoint.header.partition] if checkpoint.header.inputs else range(count)
        for number in own if partition is None else [partition]:
            if number in targets:
                raise ConfigError(f"two of the checkpoints are for partition {number}: give one for each")
            targets[number] = checkpoint
    plans = [plan(cluster, layout, targets[number], number, start, relearn) for number in sorted(targets)]
    seen = {own: offset for planned in plans for own, offset in planned.committed.items()}
    install(cluster, layout, [planned.shard for planned in plans], seen, [])
    for planned in plans:
        places = positions_of(planned.shard.inputs)
        learned = planned.shard.state.report().totals.learned
        show(f"partition {planned.shard.number}: installed a model of {learned:,} labels; resumes from {places}")
        if start == "current" and not planned.has_history:
            show("  Nothing says where earlier workers stopped. If any got further, those events are predicted again.")
        if start == "current" and not planned.has_history and planned.gap is None:
            show("  If the model learned those records from a file, it learns them twice: --from latest skips them.")
        if planned.gap and not relearn:
            show(f"  {_gap_note(planned.gap)}")


def _gap_note(gap: int) -> str:
    if gap < 0:
        return f"That is {-gap:,} offsets before the checkpoint: those records will be learned a second time."
    return f"That is {gap:,} offsets after the checkpoint: those records aren't in the model. --relearn learns them."
