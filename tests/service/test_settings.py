import pytest

from flowsift.errors import FlowsiftError
from service.settings import read_settings


@pytest.mark.parametrize(("name", "value"), [("CLIENT_TIMEOUT", "inf"), ("TOKEN", "s\xe9cret")])
def test_error_names_the_variable_and_omits_its_value(monkeypatch, name, value):
    monkeypatch.setenv(f"FLOWSIFT_{name}", value)
    with pytest.raises(FlowsiftError, match=f"^FLOWSIFT_{name}: ") as caught:
        read_settings()
    assert value not in str(caught.value)


def test_previous_token_requires_a_current_token(monkeypatch):
    monkeypatch.delenv("FLOWSIFT_TOKEN", raising=False)
    monkeypatch.setenv("FLOWSIFT_PREVIOUS_TOKEN", "previous")
    with pytest.raises(FlowsiftError, match="without FLOWSIFT_TOKEN"):
        read_settings()
