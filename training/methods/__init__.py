"""The learning methods: scikit-learn classifiers for which a label of -1 marks an unlabelled row."""

lazy from training.methods.auto.estimator import Auto
lazy from training.methods.co_training import CoTrainingForests
lazy from training.methods.drx import DRX
lazy from training.methods.entropy_tree import EntropyTree
lazy from training.methods.ladder.estimator import LadderNetwork
lazy from training.methods.registry import METHODS, make_estimator
lazy from training.methods.self_training import SelfTrainingLogistic
lazy from training.methods.ssrf.estimator import SemiSupervisedForest
lazy from training.methods.sta.estimator import STA

__all__ = [
    "DRX",
    "METHODS",
    "STA",
    "Auto",
    "CoTrainingForests",
    "EntropyTree",
    "LadderNetwork",
    "SelfTrainingLogistic",
    "SemiSupervisedForest",
    "make_estimator",
]
