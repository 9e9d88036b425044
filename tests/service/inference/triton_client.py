"""Calls the service with tritonclient, in a separate process because its protobuf names clash with ours."""

import json
import sys

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import triton_to_np_dtype

grpc_address, http_address, model, token = sys.argv[1:]
flows = json.load(sys.stdin)
headers = {"authorization": f"Bearer {token}"}
results = {}
for name, library, address in [
    ("grpc", tritonclient.grpc, grpc_address),
    ("http", tritonclient.http, http_address),
]:
    client = library.InferenceServerClient(address)
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(model, headers=headers) and not client.is_model_ready(
        "other", headers=headers
    )
    metadata = client.get_model_metadata(
        model, headers=headers, **({"as_json": True} if name == "grpc" else {})
    )
    for count in (1, len(flows)):
        inputs = []
        for field in metadata["inputs"]:
            blank = "" if field["datatype"] == "BYTES" else np.nan
            values = [flow.get(field["name"], blank) for flow in flows[:count]]
            inputs.append(library.InferInput(field["name"], [count], field["datatype"]))
            inputs[-1].set_data_from_numpy(np.array(values, triton_to_np_dtype(field["datatype"])))
        reply = client.infer(model, inputs, headers=headers)
        labels, attacks, scores = (reply.as_numpy(output).tolist() for output in ("label", "attack", "score"))
        labels = [label.decode() if isinstance(label, bytes) else label for label in labels]
        results[f"{name} {count}"] = list(zip(labels, attacks, scores, strict=True))
json.dump(results, sys.stdout)
