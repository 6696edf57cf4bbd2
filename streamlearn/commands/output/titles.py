"""What each score is called in a report, and how it is written."""

from streamlearn.commands.output.plain_text import figure, percent

# A table's cells. The first row has the titles.
Rows = list[list[str]]

TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "mean_squared_error": "Mean squared error",
    "mistake_rate": "Mistake rate",
    "log_loss": "Log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "Avg. precision",
    "precision": "Precision",
    "recall": "Recall",
    "value_recall": "Value caught",
    "misordered": "Pairs in the wrong order",
}
_SHARES = ("mistake_rate", "precision", "recall", "value_recall", "misordered")


def shown(key: str, score: float | None) -> str:
    return percent(score) if key in _SHARES else figure(score)
