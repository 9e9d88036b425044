"""`flowsift experiment detection`: findings on whole captures, without labels and with a few."""
