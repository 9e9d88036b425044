"""One module per finding type. Each declares which conversations it claims and how they score."""
