"""The ladder network, the comparator of the semi-supervised forest."""
