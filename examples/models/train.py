"""Trains the iris models in this folder again: uv run --group dev examples/models/train.py"""

from pathlib import Path

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from xgboost import XGBClassifier


def path(model: str, file: str) -> Path:
    folder = Path(__file__).parent / model
    folder.mkdir(exist_ok=True)
    return folder / file


features, species = load_iris(return_X_y=True)
joblib.dump(LogisticRegression(max_iter=500).fit(features, species), path("iris", "model.joblib"))
joblib.dump(SVC().fit(features, species), path("iris-svm", "model.joblib"))
boosted = XGBClassifier(n_estimators=5, max_depth=2, objective="multi:softmax").fit(features, species)
boosted.get_booster().save_model(path("iris-xgboost", "model.json"))
