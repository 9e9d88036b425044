"""Reproducible experiments. `registry` names them, `studies` declares them, and `runner` runs them."""
