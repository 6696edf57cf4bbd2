"""The features of sampled events, and how the model would read each."""

from dataclasses import replace
from itertools import zip_longest
from math import isnan
from typing import NamedTuple

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.field_sample import FieldSample
from streamlearn.commands.leaks import leaks
from streamlearn.commands.output.plain_text import counted, name_of, table
from streamlearn.commands.packed_fields import packed_fields
from streamlearn.config.settings import ShardSettings
from streamlearn.errors import quoted
from streamlearn.features.reading import RECORD_TIME_FIELD, list_field_of
from streamlearn.features.selection import Selection, pattern_of
from streamlearn.model.model import Model
from streamlearn.records import LEARN, Batch, Table
from streamlearn.values.maps import is_entry

_MAX_FEATURES_SHOWN = 40


class _Value(NamedTuple):
    # NaN for a word.
    number: float
    text: str


def report_features(settings: ShardSettings, batches: list[Batch], labels: list[Batch], report: CheckReport) -> None:
    """The batches hold every feature, whatever `include` and `exclude` say. `labels` are of the labels topics."""
    model = Model(settings)
    config = settings.features
    sample = FieldSample(model)
    values = dict[str, list[_Value]]()
    selection, selected = Selection(config), []
    for batch in batches:
        assert isinstance(batch.features, Table)
        selected.append(replace(batch, features=selection.apply(batch.features)))
        sample.add(selected[-1])
        for part, _ in model.reader.resolve(batch.features):
            _gather(part, values)
    for batch in labels:
        sample.add(batch)
    kinds = sample.kinds()
    events = sum(int((batch.kinds != LEARN).sum()) for batch in batches)
    rows: dict[str, tuple[str, str, str]] = {}
    for name in filter(selection.keeps, values):
        if name not in kinds and (listed := list_field_of(name)) in kinds and values[name]:
            rows.setdefault(listed, (kinds[listed], f"such as {name_of(values[name][0].text)}", ""))
        # A map's entries and a point have moved to fields of their own.
        elif values[name] or not (is_entry(name) or any(map(pattern_of((name,)).match, kinds))):
            missing = events - len(values[name])
            described = _described(name, kinds.get(name, "empty"), values[name], settings)
            rows[name] = (*described, f"missing in {missing:,}" if missing else "")
    if not rows:
        report.fail("features", "none found: check records.events.features, features.include and features.exclude")
    else:
        shown = [(name_of(name), *row) for name, row in list(rows.items())[:_MAX_FEATURES_SHOWN]]
        more = f"\nand {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
        timed = "\nThe record's time is read too, as hour, weekday and season." * (RECORD_TIME_FIELD in kinds)
        report.ok("features", f"{len(rows):,} found\n{table(shown, text_columns=4)}{more}{timed}")
    for name in sample.id_like()[:_MAX_FEATURES_SHOWN]:
        advice = "list it under features.categorical, or else features.exclude"
        report.warn("features", f"{quoted(name)} looks like ids or codes, and is read as a quantity: {advice}")
    for leak in leaks(sample):
        (report.warn if leak.is_likely else report.ok)("leaks", leak.sentence)
    for name in (name for name in settings.quality.segments if not values.get(name)):
        report.warn("segments", f"quality.segments names {quoted(name)}, which no sampled event has among its features")
    for sentence in packed_fields(selected, model):
        report.warn("features", sentence)
    for name in (name for name in config.entities if kinds.get(name) == "tags"):
        report.warn("features", f"the entity {quoted(name)} holds lists, and only a single value is given a history")
    names = {*values, *kinds}
    for key in ("include", "exclude", "categorical", "entities", "text"):
        for wanted in filter(RECORD_TIME_FIELD.__ne__, getattr(config, key)):
            is_pattern = key in ("include", "exclude")
            if not (any(map(pattern_of((wanted,)).match, values)) if is_pattern else wanted in names):
                report.warn("features", f"features.{key} names {quoted(wanted)}, which no sampled event has")


def _gather(features: Table, values: dict[str, list[_Value]]) -> None:
    for column, name in enumerate(features.names):
        cells = zip_longest(features.numbers[:, column].tolist(), features.words.get(column, ()))
        present = (_Value(number, word or f"{number:.15g}") for number, word in cells if word or not isnan(number))
        values.setdefault(name, []).extend(present)


def _described(name: str, kind: str, values: list[_Value], settings: ShardSettings) -> tuple[str, str]:
    """The feature's kind, and its values."""
    numbers = [number for number, _ in values if not isnan(number)]
    words = [text for number, text in values if isnan(number)]
    distinct = list(dict.fromkeys(text for _, text in values))
    if kind == "empty" or not distinct:
        return "empty", ""
    if kind in ("text", "time"):
        return kind, f"such as {name_of(distinct[0])}"
    if numbers and name not in settings.features.categories:
        stray = f", and {counted(len(words), 'word')} such as {name_of(words[0])}" if words else ""
        return "mixed" if words else "number", f"{min(numbers):g} to {max(numbers):g}{stray}"
    role = "entity" if name in settings.features.entities else "category"
    if kind == "unique" and settings.model.learner == "auto":
        return role, "all different so far: it is learned once values recur"
    if kind == "unique":
        return role, "all different, like ids: features.exclude leaves it out"
    return role, f"{counted(len(distinct), 'value')}, such as {name_of(distinct[0])}"
