import gzip

import fsspec
from botocore.exceptions import ReadTimeoutError

from flowsift.continuous.reader import InputReader
from tests.helpers.sensor_logs import make_conn_log


def test_new_objects_are_read_once_and_failures_are_retried(bucket_url, monkeypatch):
    def upload_log(name, indices):
        writer.pipe_file(f"{bucket_url}/{name}", gzip.compress(make_conn_log(indices).encode()))

    def count_new_rows():
        return sum(increment.count_rows() for increment in reader.read_increments())

    def time_out(*arguments, **options):
        raise ReadTimeoutError(endpoint_url=bucket_url)

    writer = fsspec.filesystem("s3", skip_instance_cache=True)  # as another machine, with its own cache
    reader = InputReader([bucket_url], {}, 60, ())
    assert count_new_rows() == 0
    upload_log("a/conn.1.log.gz", range(10))
    assert (count_new_rows(), reader.file_errors) == (10, {})
    upload_log("a/conn.2.log.gz", range(10, 15))
    for method in ("find", "open"):
        with monkeypatch.context() as patch:
            patch.setattr(fsspec.filesystem("s3"), method, time_out)
            assert count_new_rows() == 0
        assert "Read timeout" in str(reader.file_errors)
    assert (count_new_rows(), reader.file_errors) == (5, {})
    upload_log("a/conn.2.log.gz", range(10, 17))
    assert [count_new_rows(), count_new_rows()] == [2, 0]
