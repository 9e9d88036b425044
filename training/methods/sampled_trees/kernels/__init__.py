"""Numba kernels of the sampled tree learners. Row indices are unsigned, which avoids wraparound checks."""
