"""Kernels that parse plain JSON and delimited text into columns, without a Python object for each value."""
