"""Reserved values in arrays of class indices."""

UNLABELLED_INDEX = -1
BENIGN_INDEX = 0  # the class that novelty and the alert budget refer to
