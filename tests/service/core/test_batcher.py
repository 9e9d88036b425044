import asyncio
import json

import pytest

import flowsift
from flowsift.scoring.detector import Detector
from flowsift.scoring.serialization import to_verdict_records
from service.core.batcher import MicroBatcher
from tests.helpers.flow_factories import make_eve_event
from tests.helpers.one_directional_flows import list_aws_records, make_connections


def submit_concurrently(detector, requests):
    batcher = MicroBatcher(Detector.score_batch, is_overloaded=lambda: False)

    async def submit_all():
        return await asyncio.gather(
            *(
                batcher.submit_records(detector, detector.reader.select_record_reader(each), each)
                for each in requests
            ),
            return_exceptions=True,
        )

    return asyncio.run(submit_all())


def test_concurrent_requests_share_a_batch(zeek_model, flows, verdicts):
    slices = submit_concurrently(flowsift.load(zeek_model), [flows[:1], [{}], flows[1:5]])
    assert len({id(batch_slice.batch) for batch_slice in slices}) == 1
    first, invalid, last = (to_verdict_records(batch.verdicts)[rows] for batch, rows in slices)
    assert first + last == verdicts[:5] and list(invalid[0]) == ["error"]


def test_exception_fails_only_the_request_that_caused_it(zeek_model, flows, verdicts):
    class FailingRecord(dict):
        def items(self):
            raise RuntimeError

    first, invalid, last = submit_concurrently(
        flowsift.load(zeek_model), [flows[:1], [FailingRecord(a=1)], flows[1:5]]
    )
    assert isinstance(invalid, RuntimeError)
    assert (
        to_verdict_records(first.batch.verdicts)[first.rows]
        + to_verdict_records(last.batch.verdicts)[last.rows]
        == verdicts[:5]
    )


@pytest.mark.parametrize("convert", [dict, make_eve_event])
def test_canonical_requests_of_one_source_share_a_batch(canonical_model, flows, convert):
    detector, records = flowsift.load(canonical_model), list(map(convert, flows[:40]))
    slices = submit_concurrently(detector, [[record] for record in records])
    assert len({id(batch_slice.batch) for batch_slice in slices}) == 1
    assert to_verdict_records(slices[0].batch.verdicts) == list(map(detector.score, records))


def test_one_directional_records_do_not_share_a_batch(canonical_model):
    detector, records = flowsift.load(canonical_model), list_aws_records(make_connections())[:2]
    assert submit_concurrently(detector, [records[:1], records[1:]]) == [None, None]
    ((batch, _),) = submit_concurrently(detector, [records])
    assert to_verdict_records(batch.verdicts) == detector.score(records)


def submit_objects(detector, flows, bodies):
    """Return the verdicts of `bodies`, or None for each, after enough requests to enable scanning."""
    batcher = MicroBatcher(Detector.score_batch, is_overloaded=lambda: False)

    async def submit_all():
        assert batcher.submit_object(detector, bodies[0]) is None
        await asyncio.gather(*(batcher.submit_records(detector, detector.reader, [flow]) for flow in flows))
        return await asyncio.gather(*(batcher.submit_object(detector, body) for body in bodies))

    slices = asyncio.run(submit_all())
    return [each and to_verdict_records(each.batch.verdicts)[each.rows.start] for each in slices]


def test_undecoded_objects_share_a_batch(zeek_model, flows, verdicts):
    bodies = [json.dumps(flow, indent=index % 2 or None).encode() + b"\n" for index, flow in enumerate(flows)]
    assert submit_objects(flowsift.load(zeek_model), flows, bodies) == verdicts


@pytest.mark.parametrize(
    "bodies",
    [["FLOW FLOW", '{"note": [{}', "{}]}"], ["FLOW FLOW", '{"note": "}', '{"}'], ["FLOW", '{"new_key": 1}']],
)
def test_undecoded_objects_never_get_another_requests_verdict(zeek_model, flows, bodies):
    sample = [flow | {"note": ""} for flow in flows[:50]]
    bodies = [body.replace("FLOW", json.dumps(flows[0])).encode() for body in bodies]
    assert submit_objects(flowsift.load(zeek_model), sample, bodies) == [None] * len(bodies)
