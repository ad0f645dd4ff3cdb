"""The libraries' estimators that tests build models of, and two that stand for a user's own. See `lazy`."""

# ruff: noqa: F401

from lightgbm import LGBMRegressor
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import NMF, PCA, TruncatedSVD
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingRegressor, RandomForestClassifier, StackingRegressor, VotingRegressor
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    QuantileTransformer,
    StandardScaler,
    scale,
)
from xgboost import XGBRegressor


class Own(TransformerMixin, BaseEstimator):
    """It records nothing of its input."""

    def __init__(self, function):
        self.function = function

    def fit(self, rows, target=None):
        return self

    def transform(self, rows):
        return self.function(rows)


class OwnRidge(Ridge):
    pass
