"""Detection runs: files and stored models in, ranked findings out."""
