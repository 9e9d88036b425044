"""Five linear and five non-linear classifiers, with their paper's settings and a grid around them."""

from typing import Any

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

LINEAR_CLASSIFIERS = ("logistic regression", "ridge", "naive Bayes", "perceptron", "LDA")
NON_LINEAR_CLASSIFIERS = ("decision tree", "random forest", "gradient boosting", "KNN", "XGBoost")


def build_classifiers(seed: int, tree_count: int) -> dict[str, tuple[Any, dict[str, list[Any]]]]:
    """Return (estimator, grid) by name. The first value of each grid is the paper's."""
    seeded = {"random_state": seed}
    balanced = {"class_weight": "balanced", **seeded}
    pruning = {"ccp_alpha": [0.01, 0.0]}
    classifiers: list[tuple[Any, dict[str, list[Any]]]] = [
        (LogisticRegression(max_iter=5000), {"alpha": [1.0, 0.01]}),
        (RidgeClassifier(), {"alpha": [1.0, 0.01]}),
        (GaussianNB(), {"var_smoothing": [1e-9, 1e-3]}),
        (SGDClassifier(loss="perceptron", penalty="elasticnet", **seeded), {"alpha": [1e-4, 1e-3]}),
        (LinearDiscriminantAnalysis(solver="eigen"), {"shrinkage": ["auto", 0.1]}),
        (DecisionTreeClassifier(criterion="entropy", max_depth=500, **balanced), pruning),
        (RandomForestClassifier(tree_count, **balanced), pruning),
        (GradientBoostingClassifier(n_estimators=tree_count, **seeded), {"max_depth": [3, 5]}),
        (KNeighborsClassifier(), {"n_neighbors": [5, 1]}),
        (XGBClassifier(n_estimators=tree_count, n_jobs=1, **seeded), {"max_depth": [6, 3]}),
    ]
    return dict(zip(LINEAR_CLASSIFIERS + NON_LINEAR_CLASSIFIERS, classifiers, strict=True))
