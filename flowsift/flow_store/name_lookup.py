"""Find the stored rows that a name or a flow refers to, without scanning the files.

Parquet's statistics cannot locate a random identifier or an address. So each file's keys are sorted on first
use and mapped from an unnamed temporary file, where a lookup is a binary search.
"""

import mmap
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from flowsift.connections.names import DNS_ANSWER_SCHEMA, get_microseconds, hash_pairs, normalize_names
from flowsift.flow_store.storage import StorageError
from flowsift.flow_store.store import FlowStore, StoreTransaction, concatenate_tables
from flowsift.triage.manifest import FileKind, StoreFile
lazy from flowsift.connections.hashing import hash_strings


def list_files_with_ids(transaction: StoreTransaction, kind: FileKind, flow_ids: pa.Array) -> list[StoreFile]:
    """Return a superset of the files of `kind` that have one of `flow_ids`."""
    keys, files = np.sort(hash_strings(flow_ids)), []
    for file in transaction.list_files(kind) if len(keys) else ():
        with _open_index(transaction.store, file, _sort_id_hashes) as index:
            hashes = np.frombuffer(index, np.int64)
            if (hashes[hashes.searchsorted(keys).clip(max=len(hashes) - 1)] == keys).any():
                files.append(file)
    return files


def read_latest_answers(transaction: StoreTransaction, flows: pa.RecordBatch) -> pa.Table:
    """Return a superset of each flow's latest earlier DNS answers: to its client, and to any client."""
    store, files, tables = transaction.store, transaction.list_files("dns_answers"), []
    if not files:
        return DNS_ANSWER_SCHEMA.empty_table()
    queries = _sort_answer_keys(flows["src_ip"], flows["dst_ip"], flows["start_time"])
    latest_times = np.full(len(queries), -np.inf)
    for file in reversed(files):  # later files rarely leave anything to read from earlier ones
        with _open_index(store, file, _index_answers) as index:
            keys = np.frombuffer(index, np.complex128)
            found = keys[keys.searchsorted(queries, "right") - 1]
        is_latest = (found.real == queries.real) & (found.imag >= latest_times)
        latest_times[is_latest] = found.imag[is_latest]
        if is_latest.any():
            tables.append(store.read_keys(file, "time", np.sort(found.imag[is_latest]).astype(np.int64)))
    return concatenate_tables(tables, DNS_ANSWER_SCHEMA)


def _sort_id_hashes(store: FlowStore, file: StoreFile) -> np.ndarray:
    return np.sort(hash_strings(store.read_file(file, ["flow_id"])["flow_id"].combine_chunks()))


def _index_answers(store: FlowStore, file: StoreFile) -> np.ndarray:
    """The first key precedes every query."""
    answers = normalize_names(store.read_file(file), DNS_ANSWER_SCHEMA)
    return np.append(-np.inf, _sort_answer_keys(answers["client_ip"], answers["answer_ip"], answers["time"]))


def _sort_answer_keys(clients: pa.Array, addresses: pa.Array, times: pa.Array) -> np.ndarray:
    """NumPy orders complex numbers by their real part, here 53 bits of a hash, and then by the time."""
    address_hashes = hash_strings(addresses)
    hashes = np.stack([address_hashes, hash_pairs(clients, address_hashes)]) >> 11
    return np.sort(hashes + 1j * get_microseconds(times), axis=None)


@contextmanager
def _open_index(
    store: FlowStore, file: StoreFile, build_index: Callable[[FlowStore, StoreFile], np.ndarray]
) -> Iterator[mmap.mmap]:
    if file.name not in store.indices:
        keys = build_index(store, file)
        try:
            with tempfile.TemporaryFile() as stream:
                stream.write(keys.data)
                stream.flush()
                store.indices[file.name] = mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ, trackfd=False)
        except OSError as error:
            raise StorageError(f"cannot index {file.name} in {tempfile.gettempdir()}: {error}") from error
    yield store.indices[file.name]
    store.indices[file.name].madvise(mmap.MADV_DONTNEED)  # the pages stay cached, but leave the resident set
