"""Request bodies in every format that the service accepts."""

import csv
import gzip
import io
import json

import msgpack
import pyarrow as pa

JSON, NDJSON = "application/json", "application/x-ndjson"
FORM = "application/x-www-form-urlencoded"
ARROW = "application/vnd.apache.arrow.stream"
EVENT_TIME = msgpack.ExtType(0, bytes(8))


def encode_lines(flows):
    return "\n".join(map(json.dumps, flows)).encode()


def build_table(flows):
    names = dict.fromkeys(name for flow in flows for name in flow)
    return pa.table({name: [flow.get(name) for flow in flows] for name in names})


def encode_csv(flows):
    text = io.StringIO()
    writer = csv.DictWriter(text, build_table(flows).column_names)
    writer.writeheader()
    writer.writerows(flows)
    return text.getvalue().encode()


def encode_arrow(data, new_writer=pa.ipc.new_stream, compression=None):
    sink = io.BytesIO()
    with new_writer(sink, data.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(data)
    return sink.getvalue()


def nest_keys(flow):
    inner = {key[3:]: value for key, value in flow.items() if key.startswith("id.")}
    return {"id": inner, "date": 1.5, **{key: value for key, value in flow.items() if key[:3] != "id."}}


def decode_results(reply):
    assert reply.status_code == 200, reply.text
    if reply.headers["content-type"] == ARROW:
        rows = pa.ipc.open_stream(reply.content).read_all().to_pylist()
        return [{key: value for key, value in row.items() if value is not None} for row in rows]
    if reply.headers["content-type"] == NDJSON:
        return [json.loads(line) for line in reply.text.splitlines()]
    return reply.json()


def post_body(service, path, body, content_type=JSON, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return service.http.post(path, content=body, headers={"content-type": content_type, **headers})


def encode_zeek_log(flows):
    names = build_table(flows).column_names
    rows = [["#fields", *names], *([str(flow.get(name, "-")) for name in names] for flow in flows)]
    return ("#separator \\x09\n" + "".join("\t".join(row) + "\n" for row in rows)).encode()


# name: body, request Content-Type, response Content-Type
BODIES = {
    "array": (lambda flows: json.dumps(flows).encode(), JSON, JSON),
    "indented array": (lambda flows: b"\n " + json.dumps(flows, indent=1).encode(), JSON, JSON),
    "UTF-16": (lambda flows: json.dumps(flows).encode("utf-16"), JSON, JSON),
    "lines": (encode_lines, NDJSON, NDJSON),
    "BOM and CRLF": (
        lambda flows: b"\xef\xbb\xbf" + encode_lines(flows).replace(b"\n", b"\r\n"),
        NDJSON,
        NDJSON,
    ),
    "back to back": (lambda flows: encode_lines(flows).replace(b"\n", b""), JSON, NDJSON),
    "indented objects": (
        lambda flows: "\n".join(json.dumps(f, indent=1) for f in flows).encode(),
        JSON,
        NDJSON,
    ),
    "nested keys": (lambda flows: encode_lines(map(nest_keys, flows)), NDJSON, NDJSON),
    "strings": (lambda flows: encode_lines({k: str(v) for k, v in f.items()} for f in flows), NDJSON, NDJSON),
    "gzip": (lambda flows: gzip.compress(encode_lines(flows)), NDJSON, NDJSON),
    "gzip in parts": (
        lambda flows: b"".join(gzip.compress(encode_lines([f]) + b"\n") for f in flows),
        NDJSON,
        NDJSON,
    ),
    "zstd": (lambda flows: pa.compress(encode_lines(flows), "zstd", asbytes=True), NDJSON, NDJSON),
    "msgpack array": (msgpack.packb, "application/msgpack", JSON),
    "msgpack maps": (lambda flows: b"".join(map(msgpack.packb, flows)), "application/msgpack", JSON),
    "Fluent Bit 1": (
        lambda fs: b"".join(msgpack.packb([EVENT_TIME, f]) for f in fs),
        "application/msgpack",
        JSON,
    ),
    "Fluent Bit 2": (
        lambda flows: b"".join(msgpack.packb([[EVENT_TIME, {}], flow]) for flow in flows),
        "application/msgpack",
        JSON,
    ),
    "CSV": (encode_csv, "text/csv", JSON),
    "Zeek TSV": (encode_zeek_log, "text/plain", JSON),
    "Arrow": (lambda flows: encode_arrow(build_table(flows)), ARROW, ARROW),
    "Arrow file": (lambda flows: encode_arrow(build_table(flows), pa.ipc.new_file, "lz4"), ARROW, ARROW),
}
