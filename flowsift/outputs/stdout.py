"""The stdout alert output."""

from flowsift.outputs.json_lines import JsonLinesOutput, lock_exclusively, write_all


class StdoutOutput(JsonLinesOutput):
    _has_partial_line = False

    def write_lines(self, lines: bytes) -> None:
        with lock_exclusively(1):
            prefix, self._has_partial_line = b"\n" if self._has_partial_line else b"", True
            write_all(1, prefix + lines)
            self._has_partial_line = False
