"""`python -m flowsift`."""

import os
import sys

# `-m` prepends the working directory to sys.path, where a user's service.py or training/ would shadow ours.
# pathlib is not imported yet, and could be shadowed too.
if not sys.flags.safe_path and sys.path[0] != os.path.dirname(os.path.dirname(__file__)):  # noqa: PTH120
    del sys.path[0]

from flowsift.cli.main import main

main(prog_name="flowsift")
