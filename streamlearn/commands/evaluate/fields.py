"""What `evaluate` says of how a file's columns were read."""

from collections.abc import Iterator

from msgspec.structs import replace

from streamlearn.commands.evaluate.feed import Feed
from streamlearn.commands.field_sample import FieldSample
from streamlearn.commands.output.plain_text import counted
from streamlearn.datafiles.roles import listed
from streamlearn.errors import quoted
from streamlearn.model.model import Model
from streamlearn.quality.evidence import Figures
from streamlearn.quality.report import Report
from streamlearn.quality.segments import MISSING_NAME
from streamlearn.quality.shifts import Shift, named
from streamlearn.quality.verdict import shift_sentence
from streamlearn.shard.no_skill import no_skill_warning
from streamlearn.shard.shard import Shard

_READ_AS = {
    "text": "Read as words",
    "tags": "Read as tags",
    "time": "Read as times",
    "unique": "Left out, because no value comes twice",
}


def field_notes(model: Model) -> Iterator[str]:
    fields = model.describe().fields
    for kind, read_as in _READ_AS.items():
        if names := [field.name for field in fields if field.kind == kind]:
            yield f"{read_as}: {listed(names)}."


def field_warnings(feed: Feed, report: Report) -> Iterator[str]:
    sample, model, totals = feed.sample, feed.shard.model, report.totals
    if warning := no_skill_warning(feed.shard, report):
        yield f"{warning} {_likely_cause(sample, model, feed.packed_fields)}"
    if changes := totals.type_changes:
        yield f"{counted(changes, 'value')} didn't have the type of their column, such as a word among numbers."
    # Early on, any new category is ignored once or twice. A column of ids is ignored on every row.
    if model.settings.model.learner != "auto" and totals.ignored_values > max(totals.predictions / 2, 1000):
        yield (
            f"{totals.ignored_values:,} values were of categories too rare for this learner, as ids, dates and "
            "free text are. The learner auto takes them, and --ignore leaves such columns out."
        )
    if names := sample.id_like():
        yield (
            f"The numbers in {listed(names)} look like ids or codes, and were read as quantities. "
            "--categorical has them learned one by one, and --ignore leaves them out."
        )
    kinds, entities = sample.kinds(), model.settings.features.entities
    met = {field.name for field in model.describe().fields if field.kind != "number" and field.categories}
    for key in ("entities", "text"):
        if absent := set(getattr(model.settings.features, key)) - met - kinds.keys():
            yield f"features.{key} names {listed(sorted(absent))}, which no row has."
    if lists := [name for name in entities if kinds.get(name) == "tags"]:
        yield f"features.entities names {listed(lists)}, which holds lists. Only a single value is given a history."
    if entities and not sample.has_times:
        yield "The rows have no time, so what each entity did lately is unknown. --event-time names its column."
    for name, table in model.learner.tables().items():
        # Pairs that never recur fill their table soon, and are no loss.
        if not name.endswith("pairs") and (usage := table.usage()).forgotten:
            yield (
                f"The table {quoted(name)} is full at {usage.keys:,} keys, and has forgotten {usage.forgotten:,}. "
                "A larger features.max_table_mib may learn more."
            )


def named_shifts(shard: Shard, *, has_times: bool) -> list[Shift]:
    """Times that were made up for the rows would mislead."""
    shifts = named(shard.monitor.shifts(shard.model))
    return shifts if has_times else [replace(shift, first_ms=None, last_ms=None) for shift in shifts]


def evidence_warnings(scores: Figures, shifts: list[Shift]) -> Iterator[str]:
    yield from map(shift_sentence, shifts)
    if (comparison := scores["comparison"]) and comparison["fault"]:
        yield comparison["verdict"]
    for field, by_value in scores["segments"].items():
        if set(by_value) == {MISSING_NAME}:
            yield f"No labelled row has {quoted(field)}, so it gives no segments."


def _likely_cause(sample: FieldSample, model: Model, packed_fields: list[str]) -> str:
    """Why the model may have learned nothing."""
    if model.settings.model.frozen:
        return "model.frozen is set, so it learns nothing."
    if packed_fields:
        return f"The likely cause: {packed_fields[0]}"
    if names := sample.id_like():
        return f"The likely cause: the numbers in {listed(names)} are ids. Pass them to --categorical."
    kinds, constant = sample.kinds(), sample.constant()
    if not (usable := [kind for name, kind in kinds.items() if kind != "unique" and name not in constant]):
        return (
            "The likely cause: every feature is empty, always the same, or a string that never comes twice. "
            "Codes such as 1.1 and 1.10 are the same unless --categorical names them."
        )
    if model.learner.enricher is None and set(usable) != {"number"}:
        return "The likely cause: this learner reads no ids, text or times. The learner auto does."
    return (
        "The features may say nothing about the label, the rows may be too few, or the labels may be on the wrong "
        "rows. Is --label right?"
    )
