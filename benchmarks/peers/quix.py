"""Quix Streams with a model of River or Vowpal Wabbit, exactly once. It runs in the peers' environment.

Its one argument is the JSON that `benchmarks/contenders.py` writes. Each choice favours the peers' speed: the model
stays in memory and is never saved, a record is scaled once where River's pipeline would scale it twice,
a prediction has three fields, ids get no pairs and no history, and the collector is
tuned as the worker's is.
"""

import gc
import json
import sys

import vowpalwabbit
from quixstreams import Application
from river import forest, linear_model, preprocessing


def predictor(kind):
    """A function from an event to its prediction, which learns the label afterwards."""
    if kind == "forest":
        scaler, model = None, forest.ARFClassifier(seed=0)
    else:
        scaler, model = preprocessing.StandardScaler(), linear_model.LogisticRegression()

    def predict_then_learn(event):
        features = event["features"]
        if scaler is not None:
            scaler.learn_one(features)
            features = scaler.transform_one(features)
        probability = model.predict_proba_one(features).get(True, 0.0)
        model.learn_one(features, event["label"] > 0)
        return {"id": event["id"], "prediction": 1 if probability > 0.5 else -1, "probability": float(probability)}

    return predict_then_learn


def hashed_predictor(categorical):
    """River's logistic regression on hashed ids. Other fields are numbers."""
    hasher, model = preprocessing.FeatureHasher(2**22, seed=0), linear_model.LogisticRegression()

    def predict_then_learn(event):
        fields = event["features"].items()
        features = hasher.transform_one({name: str(cell) if name in categorical else cell for name, cell in fields})
        probability = model.predict_proba_one(features).get(True, 0.0)
        model.learn_one(features, event["label"] > 0)
        return {"id": event["id"], "prediction": int(probability > 0.5), "probability": float(probability)}

    return predict_then_learn


def vowpal_wabbit_predictor(categorical):
    model = vowpalwabbit.Workspace("--quiet -b 22 --loss_function logistic --link logistic")

    def predict_then_learn(event):
        fields = event["features"].items()
        line = " ".join(f"{name}={cell}" if name in categorical else f"{name}:{cell}" for name, cell in fields)
        probability = model.predict(f"|f {line}")
        model.learn(f"{1 if event['label'] > 0 else -1} |f {line}")
        return {"id": event["id"], "prediction": int(probability > 0.5), "probability": probability}

    return predict_then_learn


def main(job):
    application = Application(
        broker_address=job["address"],
        consumer_group=job["group"],
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=job["commit_interval_s"],
        consumer_extra_config=job["consumer"],
        producer_extra_config=job["producer"],
        auto_create_topics=False,
        loglevel="WARNING",
    )
    # Quix's default JSON serialisers are orjson's.
    events, predictions = application.topic(job["events"]), application.topic(job["predictions"])
    on_ids = {"hashed": hashed_predictor, "vowpal_wabbit": vowpal_wabbit_predictor}.get(job["model"])
    step = on_ids(set(job["categorical"])) if on_ids else predictor(job["model"])
    application.dataframe(events).apply(step).to_topic(predictions)
    gc.freeze()
    gc.set_threshold(50_000)
    application.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
