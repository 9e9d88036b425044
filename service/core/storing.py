"""Encode an ingest request for the flow store: its records, the model's verdicts on them, and names."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

from flowsift.analysis.flow_verdicts import CLASS_FIELD, get_attack_classes
from flowsift.connections.name_records import NameTables, parse_name_block
from flowsift.connections.reading import reject_addressless_rows
from flowsift.errors import AllSkippedError, FlowsiftError, LimitExceededError
from flowsift.flow_store import inbox
from flowsift.flow_store.unmapped_rows import select_unmapped_rows
from flowsift.layouts import canonical
from flowsift.readers.csv_parser import split_csv_blocks
from flowsift.readers.json_stream import JsonBlock
from flowsift.readers.text_stream import decode_text
from flowsift.readers.unwrapping import get_unwrapper
from flowsift.schema.batch import FlowBatch
from flowsift.schema.events import format_all_skipped
from flowsift.schema.layout import Layout
from flowsift.schema.record_mapping import build_records
from flowsift.scoring.detector import Detector
from flowsift.scoring.source_reader import SourceReader, select_model_input
from service.core import metrics
from service.core.scorer import FlowPayload, Scorer
from service.settings import ServiceSettings

ZEEK_NAME_LOGS = ("dns", "ssl", "http")


class EncodedRequest(NamedTuple):
    data: bytes  # empty if there is nothing to store
    model_tag: str | None = None  # None if no model scored the flows
    flow_count: int = 0
    attack_count: int = 0
    rejected_count: int = 0
    skipped_count: int = 0
    first_error: str = ""


class RequestEncoder:
    """`encode_request` blocks, so call it on an ExecutorPool."""

    def __init__(self, settings: ServiceSettings, scorer: Scorer) -> None:
        self._settings, self._scorer = settings, scorer

    def encode_request(self, payload: FlowPayload, detector: Detector | None, sensor: str) -> EncodedRequest:
        reader = _get_source_reader(detector.layout if detector else canonical.LAYOUT)
        try:
            flows = payload.read_batch(reader, self._settings)
        except LimitExceededError:
            raise
        except FlowsiftError:
            if names := self._parse_names(payload):  # a batch of dns.log has no flow layout
                return EncodedRequest(inbox.encode_names(names, sensor))
            raise
        # A canonical model maps the rows anyway.
        unmapped = None if detector and detector.is_canonical else select_unmapped_rows(flows)
        if unmapped is None:
            reject_addressless_rows(flows)
        records, rows = build_records(flows) if unmapped is None else unmapped, flows.valid_rows
        has_names = flows.layout.event is not None  # the sources that log other events
        names = self._parse_names(payload) if has_names and len(rows) < len(flows) else []
        if flows.skipped and len(flows.skipped) == len(flows) and not names:
            raise AllSkippedError(format_all_skipped(len(flows), flows.skipped[0]))
        model_tag, attack_count, first_error = None, 0, _describe_first_error(flows, "were not stored")
        if detector and len(rows) and (model_input := select_model_input(flows, detector)) is not None:
            verdicts = self._scorer.score_batch(detector, model_input)
            model_tag, attack_count = detector.tag, int(verdicts.attack[rows].sum())
            if attack_count:
                records = records.append_column(CLASS_FIELD, get_attack_classes(verdicts).take(rows))
            # A canonical model rejects incomplete connections, which the detector pairs later.
            if not (first_error or detector.is_canonical):
                first_error = _describe_first_error(model_input, "were stored without a verdict")
        if unmapped is None:
            data = inbox.encode_records(inbox.fill_sensor(records, sensor), sensor if has_names else None)
        else:
            data = inbox.encode_unmapped_rows(records, sensor)
        metrics.UNSTORED_RECORDS.inc(len(flows.errors))
        return EncodedRequest(
            data + inbox.encode_names(names, sensor),
            model_tag,
            len(records),
            attack_count,
            len(flows.errors),
            len(flows.skipped),
            first_error,
        )

    def _parse_names(self, payload: FlowPayload) -> list[NameTables]:
        """Invalid input costs names, and no flow."""
        tables, max_records = [], self._settings.max_records
        with suppress(FlowsiftError, ValueError, TypeError, OverflowError):
            if payload.data.startswith(b"#"):
                blocks = split_csv_blocks([decode_text(payload.data).removesuffix("\n") + "\n"])
                tables = [parse_name_block(block) for block in blocks if block.zeek_path in ZEEK_NAME_LOGS]
            elif records := payload.decode_records(max_records):
                records = list(get_unwrapper(None).unwrap_records(records, max_records).records)
                objects = [record for record in records if type(record) is dict]
                lines = msgspec.json.Encoder(enc_hook=str).encode_lines(objects)
                tables = [parse_name_block(JsonBlock(lines.decode()))]
        return [each for each in tables if any(table is not None for table in each)]


@lru_cache(maxsize=16)
def _get_source_reader(model_layout: Layout) -> SourceReader:
    return SourceReader(model_layout)


def _describe_first_error(flows: FlowBatch, outcome: str) -> str:
    if not flows.errors:
        return ""
    row = min(flows.errors)
    return f"{len(flows.errors):,} of {len(flows):,} records {outcome}; record {row + 1}: {flows.errors[row]}"
