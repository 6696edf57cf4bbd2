"""What `evaluate` prints."""

import json

from streamlearn.commands.evaluate.run import Evaluation
from streamlearn.commands.output.plain_text import facts, name_of
from streamlearn.commands.output.progress import counted
from streamlearn.commands.output.scores import Scores, score_tables, scores_of


def report_json(evaluation: Evaluation) -> str:
    file, totals = evaluation.file, evaluation.report.totals
    report = {
        "file": file.name,
        "format": file.format,
        "label_column": file.label_column,
        "task": evaluation.settings.model.task,
        "task_inferred": evaluation.task_inferred,
        "learner": evaluation.settings.model.learner,
        "late_labels": evaluation.settings.late_labels.enabled,
        "records": totals.predictions,
        "rejected": file.findings.bad_rows,
        "labels": totals.labels,
        "learned": totals.learned,
        **_scores(evaluation),
        "seconds": evaluation.total_s,
        "model_seconds": evaluation.model_s,
        "records_per_second": totals.predictions / evaluation.total_s,
        "bad_rows": [row._asdict() for row in file.findings.first_bad_rows],
        "notes": file.findings.notes,
        "warnings": file.findings.warnings,
    }
    return json.dumps(report)


def report_text(evaluation: Evaluation) -> str:
    file, model = evaluation.file, evaluation.settings.model
    late = ", arriving late" if evaluation.settings.late_labels.enabled else ""
    inferred = " (inferred from the labels; --task overrides)" if evaluation.task_inferred else ""
    head = [
        ("File", f"{file.name} ({file.format})"),
        ("Label", f"column '{name_of(file.label_column)}'{late}"),
        ("Task", f"{model.task}{inferred}"),
        ("Learner", model.learner),
        ("Rows", _rows(evaluation)),
        ("Speed", _speed(evaluation)),
    ]
    tables = score_tables(_scores(evaluation)) if evaluation.report.totals.labels else []
    return "\n\n".join([facts(head), *tables])


def _scores(evaluation: Evaluation) -> Scores:
    return scores_of(evaluation.report, evaluation.settings.model.task, probabilities=evaluation.probabilities)


def _rows(evaluation: Evaluation) -> str:
    totals = evaluation.report.totals
    unlabelled = totals.predictions - totals.labels
    only_scored = f" ({unlabelled:,} without a label, only scored)" if unlabelled > 0 else ""
    return f"{totals.predictions:,} used{only_scored}, {evaluation.file.findings.bad_rows:,} rejected"


def _speed(evaluation: Evaluation) -> str:
    rows = evaluation.report.totals.predictions
    return (
        f"{counted(round(rows / evaluation.total_s), 'row')} a second with reading "
        f"({evaluation.total_s:.2f} s), {rows / evaluation.model_s:,.0f} in the model alone"
    )
