"""Process-level utilities: CPU limits, parallelism, files, hashing, JIT compilation and text."""
