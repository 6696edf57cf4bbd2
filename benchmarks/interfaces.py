"""How fast the same made-up table goes through each way of using streamlearn."""

import contextlib
import gc
import importlib
import importlib.util
import itertools
import tempfile
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import streamlearn
from benchmarks.bench import AUTO, open_bench
from benchmarks.measuring import in_turns, note, ratio, seconds_of, spreads
from benchmarks.offline import batches_of, checkpoint_of, new_pipeline, run_command
from benchmarks.streams import encoded, mixed_rows, number_events, write_csv, write_json_lines
from streamlearn.estimators.sklearn import Classifier
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS

WRITERS = {
    "csv": write_csv,
    "jsonl": write_json_lines,
    "parquet": lambda path, rows: pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path),
}
LABEL_DELAY_EVENTS = 500


class Table:
    """The mixed rows in the forms that the cases take. `stack` holds its folder, and its broker if it needs one."""

    def __init__(self, count, stack):
        self.rows, self.targets = mixed_rows(count)
        self.labels = (self.targets > 1).astype(int)
        self.stack, self.folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def file(self, suffix):
        path = self.folder / f"rows.{suffix}"
        if not path.exists():
            pairs = zip(self.rows, self.labels.tolist(), strict=True)
            WRITERS[suffix](path, [row | {"label": label} for row, label in pairs])
        return path

    def events(self, labels):
        pairs = enumerate(zip(self.rows, labels.tolist(), strict=True))
        return [{"id": str(number), "features": row, "label": label} for number, (row, label) in pairs]

    @cached_property
    def array(self):
        """The numbers alone."""
        return np.array([[cell for cell in row.values() if not isinstance(cell, str)] for row in self.rows])

    @cached_property
    def frame(self):
        library = "pandas" if importlib.util.find_spec("pandas") else "polars"
        return importlib.import_module(library).DataFrame(self.rows)


def evaluating(suffix, table):
    return partial(seconds_of, run_command, "evaluate", table.file(suffix), "--json")


def producing(table):
    deployment = table.stack.enter_context(table.stack.enter_context(open_bench()).deployment())
    return partial(seconds_of, run_command, "produce", table.file("csv"), "--config", deployment.config_path)


def fitting(form, table):
    return partial(seconds_of, lambda rows: Classifier().fit(rows, table.labels), getattr(table, form))


def predicting(form, table):
    rows = getattr(table, form)
    return partial(seconds_of, Classifier().fit(rows, table.labels).predict_proba, rows)


def loaded(table):
    predictor = streamlearn.load(checkpoint_of(table.folder, table.rows, table.labels.tolist()))
    return partial(seconds_of, predictor.predict_proba, table.rows)


def json_to_json(values, model=AUTO, **sections):
    """Each call has a new model. The collector is tuned as in the worker, and only for that long."""
    batches = batches_of(values)

    def timer():
        pipeline, thresholds = new_pipeline(model=model, **sections), gc.get_threshold()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        taken_s = seconds_of(process_all, pipeline, batches)
        gc.set_threshold(*thresholds)
        return taken_s

    return timer


def process_all(pipeline, batches):
    for batch in batches:
        # Refusing a record is quicker than learning it.
        if refused := pipeline.process(batch).dead_letters:
            raise RuntimeError(f"a record was refused: {refused[0]}")


def plain(table):
    return json_to_json(encoded(table.events(table.labels)))


def wide(table):
    values = itertools.cycle(encoded(number_events(1000)))
    return json_to_json(list(itertools.islice(values, len(table.rows))))


def many_classes(table):
    ranks = table.targets.argsort().argsort()
    return json_to_json(encoded(table.events(30 * ranks // len(ranks))), {"task": "multiclass"})


def late_labels(table):
    events = table.events(table.labels)
    labels = [None] * LABEL_DELAY_EVENTS + [{"id": event["id"], "label": event.pop("label")} for event in events]
    records = filter(None, itertools.chain.from_iterable(itertools.zip_longest(events, labels)))
    return json_to_json(encoded(records), late_labels={"enabled": True})


def reasons(table):
    model = AUTO | {"classes": [0, 1], "flag_rate": 0.01}
    return json_to_json(encoded(table.events(table.labels)), model, records={"predictions": {"reasons": 3}})


def quantiles(table):
    records = {"predictions": {"quantiles": [0.1, 0.5, 0.9]}}
    return json_to_json(encoded(table.events(table.targets)), {"task": "regression"}, records=records)


# Each makes a function that returns its seconds for a table, and has what the large size is divided by for it.
CASES = {
    "plain": (plain, 1),
    "evaluate-csv": (partial(evaluating, "csv"), 1),
    "evaluate-jsonl": (partial(evaluating, "jsonl"), 1),
    "evaluate-parquet": (partial(evaluating, "parquet"), 1),
    "produce": (producing, 1),
    "fit-array": (partial(fitting, "array"), 1),
    "fit-frame": (partial(fitting, "frame"), 1),
    "predict-array": (partial(predicting, "array"), 1),
    "predict-frame": (partial(predicting, "frame"), 1),
    "predict-loaded": (loaded, 1),
    "1000-features": (wide, 20),
    "30-classes": (many_classes, 4),
    "late-labels": (late_labels, 1),
    "reasons": (reasons, 1),
    "quantiles": (quantiles, 1),
}


def rates(cases, counts, rounds):
    with contextlib.ExitStack() as stack:
        tables = {count: Table(count, stack) for count in set(counts.values())}
        jobs = {name: (counts[name], make(tables[counts[name]])) for name, (make, _) in cases.items()}
        # No case pays for the collector's looking through the inputs.
        gc.freeze()
        runs = in_turns(lambda job: {"records_per_s": job[0] / job[1]()}, jobs, rounds)
        gc.unfreeze()
    return {
        name: {"rows": counts[name], **figures, "against_plain": ratio(runs, "records_per_s", name, "plain")}
        for name, figures in spreads(runs).items()
    }


def interfaces(cases=CASES, small=2000, large=200_000, rounds=2):
    """Records a second through the commands, the library and the worker's pipeline, on a small and a large input.

    The table has six numbers, two ids, a date and a short text. Each case is compared with `plain`, which always runs
    and takes the table from JSON to JSON without Kafka. The last five cases go that way too.

    The commands' times include their start-up, and `predict-loaded` leaves out reading the checkpoint. An array holds
    the numbers alone, and a frame is pandas', or else Polars'. In `late-labels` an event and its label count as one
    record. `1000-features` has only numbers and takes a twentieth of --large, and `30-classes` takes a quarter.
    """
    cases, figures = {"plain": CASES["plain"]} | cases, {}
    sizes = {
        "small": dict.fromkeys(cases, small),
        "large": {name: max(small, large // divisor) for name, (_, divisor) in cases.items()},
    }
    for size, counts in sizes.items():
        note(f"Making the {size} inputs")
        figures[size] = rates(cases, counts, rounds)
    return figures
