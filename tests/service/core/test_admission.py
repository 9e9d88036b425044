import pytest

from service.core import admission
from service.core.admission import AdmissionController
from service.errors import OverloadedError


def test_capacity_is_shared_and_released():
    controller = AdmissionController(2**20)
    with controller.create_reservation() as first, controller.create_reservation() as second:
        first.reserve_bytes(2**21)  # a single request may exceed the capacity
        assert not controller.is_overloaded()
        with pytest.raises(OverloadedError):
            second.reserve_bytes(1)
        assert controller.last_rejection_time > 0
        first.force_reserve_bytes(2**19)
        second.reserve_bytes(2**18)
    assert controller.used_bytes == 0


@pytest.mark.parametrize("ends_by_timeout", [False, True])
def test_large_requests_are_shed_until_usage_falls_or_a_timeout(monkeypatch, ends_by_timeout):
    monkeypatch.setattr(admission, "monotonic", lambda: 0)
    controller = AdmissionController(100 * 2**20)
    queued, admitted = controller.create_reservation(), controller.create_reservation()
    admitted.admit_request(2**22)
    queued.reserve_bytes(87 * 2**20)
    with pytest.raises(OverloadedError):
        controller.create_reservation().admit_request(2**22)
    admitted.reserve_bytes(2**22)
    queued.force_reserve_bytes(76 * 2**20)
    controller.create_reservation().admit_request(100)
    with pytest.raises(OverloadedError):
        controller.create_reservation().admit_request(2**20)  # although it fits
    assert controller.is_overloaded()
    if ends_by_timeout:
        monkeypatch.setattr(admission, "monotonic", lambda: 1)
    else:
        queued.force_reserve_bytes(70 * 2**20)
    controller.create_reservation().admit_request(2**20)
