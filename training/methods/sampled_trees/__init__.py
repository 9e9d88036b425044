"""Forests and boosted trees for large training sets, which search each split on a weighted row sample."""
