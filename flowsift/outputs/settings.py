"""The settings of an output, and the FLOWSIFT_ALERT_* environment variables."""

from pathlib import Path

import httpx
from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from flowsift.alerts.events import DEFAULT_BUCKET_SECONDS, EVENT_FORMATS
from flowsift.runtime.environment_settings import Token, read_environment_settings

VARIABLE_PREFIX = "FLOWSIFT_ALERT_"


def get_variable_name(setting: str) -> str:
    return VARIABLE_PREFIX + setting.upper()


class OutputSettings(BaseModel):
    """One output. The environment is not read, so a process can configure several."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    output: str = "stdout"
    format: str | None = None
    timeout: float = Field(default=10, gt=0, allow_inf_nan=False)
    path: Path | None = None
    # A webhook's URL is often its only credential.
    url: SecretStr | None = None
    token: Token | None = None
    user: str | None = None
    index: str | None = None
    ca_file: Path | None = None
    dead_letter_path: Path | None = None

    @field_validator("format")
    @classmethod
    def _validate_format(cls, name: str | None) -> str | None:
        if name is not None and name not in EVENT_FORMATS:
            raise ValueError(f"expected {' or '.join(EVENT_FORMATS)}")
        return name

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        try:
            parsed = httpx.URL(url.get_secret_value().strip())
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise ValueError("expected a URL such as https://HOST:PORT")
        return SecretStr(str(parsed))


class AlertSettings(BaseSettings, OutputSettings):
    """The service's output and its rules for building alerts, from the environment."""

    model_config = SettingsConfigDict(
        env_prefix=VARIABLE_PREFIX, env_ignore_empty=True, hide_input_in_errors=True
    )

    allowlist: Path | None = None
    bucket_seconds: int = Field(default=DEFAULT_BUCKET_SECONDS, gt=0, le=366 * 86400)


def read_alert_settings() -> AlertSettings:
    return read_environment_settings(AlertSettings)
