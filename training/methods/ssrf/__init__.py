"""The semi-supervised random forest."""
