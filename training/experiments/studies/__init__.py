"""One module per experiment. Each defines `EXPERIMENT`."""
