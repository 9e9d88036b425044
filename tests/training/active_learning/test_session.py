from training.active_learning.session import LabellingRequest, LabellingSession


def parse_fingerprint(queue_row):
    return int(queue_row["fingerprint"][-16:], 16)


def test_answers_give_predictions_and_are_not_queried_again(zeek_log):
    session = LabellingSession(LabellingRequest(files=[str(zeek_log)]))
    first_batch = session.select_queries(6)
    answers = dict(zip(map(parse_fingerprint, first_batch), ["benign", "dos"] * 3, strict=True))
    second_batch = session.select_queries(6, answers)
    assert [row["guess"] for row in first_batch] == [""] * 6
    assert len(second_batch) == 6
    assert {row["guess"] for row in second_batch} <= {"benign", "dos"}
    assert answers.keys().isdisjoint(map(parse_fingerprint, second_batch))


def test_audit_returns_each_sampled_flow_once(zeek_log):
    session = LabellingSession(LabellingRequest(files=[str(zeek_log)], audit_size=5))
    batches = [session.select_queries(3) for _ in range(3)]
    assert list(map(len, batches)) == [3, 2, 0]
    assert len({row["row"] for batch in batches for row in batch}) == 5
