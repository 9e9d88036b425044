"""The file alert output."""

import os
import stat

from flowsift.outputs.json_lines import JsonLinesOutput, lock_exclusively, write_all


class FileOutput(JsonLinesOutput):
    required_settings = ("path",)

    def write_lines(self, lines: bytes) -> None:
        assert self.settings.path
        # Reopened for each write, so that log rotation needs no signal.
        descriptor = os.open(self.settings.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640)
        try:
            with lock_exclusively(descriptor):
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise OSError(0, "not a regular file")
                # A crash or a full disk can leave a partial line, which must not corrupt the next one.
                has_partial_line = status.st_size > 0 and os.pread(descriptor, 1, status.st_size - 1) != b"\n"
                write_all(descriptor, b"\n" + lines if has_partial_line else lines)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
