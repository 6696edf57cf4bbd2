"""A stored model goes on reading values as it did when it learned."""

import pytest

from streamlearn.errors import StateError
from streamlearn.features.cells import is_number
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import decode_checkpoint
from streamlearn.values.table import table_from_flat_rows
from tests.state.samples import read_samples

ROW = {"price": "$5", "took": "PT1H", "weight": "12 kg", "ip": "10.1.2.3", "p.0.key": "age", "p.0.value": 3}


@pytest.mark.parametrize("learner", ["auto", "dualsgd"])
@pytest.mark.parametrize(("version", "numbers"), [(1, {"p.0.value"}), (2, {"p.0.value", "price"}), (None, None)])
def test_a_model_gains_no_kind_by_an_upgrade_or_by_being_stored_again(learner, version, numbers):
    shard = decode_checkpoint(read_samples(version or 2, "checkpoints")[f"binary {learner}"]["file"]).shard
    model = Shard.from_state((shard if version else Shard(shard.settings)).to_state()).model
    cells = model.read(table_from_flat_rows([ROW]))
    found = {cells.names[field] for field in cells.fields[is_number(cells.values)]}
    assert found == (numbers or {"p.age", "price", "took", "weight"})
    assert ("ip.network" in cells.names) == (version is None)


def test_a_model_with_a_kind_of_a_later_release_is_refused():
    state = decode_checkpoint(read_samples(2, "checkpoints")["binary auto"]["file"]).shard.to_state()
    state["model"]["reading"]["kinds"] = ["colour"]
    with pytest.raises(StateError, match="'colour'"):
        Shard.from_state(state)
