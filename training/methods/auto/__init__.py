"""The default method: a blend of tree learners selected by cross-validation, and a novelty detector."""
