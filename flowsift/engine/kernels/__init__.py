"""Numba kernels of the engine, and the execution plan that they run."""
