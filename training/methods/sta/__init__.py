"""Semi-supervised tri-training of AdaBoost classifiers."""
