"""The service's settings, from FLOWSIFT_* environment variables."""

from ipaddress import IPv4Address
from typing import Annotated, Literal, Self

from pydantic import (
    AliasChoices,
    Field,
    FilePath,
    IPvAnyAddress,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from flowsift.runtime.cpu_limits import get_cpu_limit
from flowsift.runtime.environment_settings import Token, read_environment_settings

MIB = 2**20


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FLOWSIFT_", env_ignore_empty=True, populate_by_name=True)

    models: Annotated[list[str], NoDecode] = Field(
        default=[], validation_alias=AliasChoices("FLOWSIFT_MODELS", "FLOWSIFT_MODEL")
    )
    host: IPvAnyAddress = IPv4Address("127.0.0.1")
    port: int = Field(default=3000, ge=1, le=65534)
    grpc_port: int | None = Field(default=None, ge=0, le=65535)
    workers: PositiveInt = Field(default_factory=get_cpu_limit)

    flow_store: str | None = None  # a directory or bucket URL
    flow_alerts: bool = False  # with `flow_store`, whether /ingest also sends alerts on single flows

    token: Token | None = None
    previous_token: Token | None = None  # also accepted, during a token rotation
    auth: Literal["on", "off"] = "on"
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None

    max_body_bytes: int = Field(default=16 * MIB, gt=0, lt=2**31)
    max_expanded_bytes: PositiveInt = 64 * MIB
    max_records: PositiveInt = 100_000
    max_pending_bytes: PositiveInt = 128 * MIB
    client_timeout: float = Field(default=30, gt=0, allow_inf_nan=False)

    @field_validator("models", mode="before")
    @classmethod
    def _split_model_list(cls, value: str | list[str]) -> list[str]:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("host", mode="before")
    @classmethod
    def _resolve_localhost(cls, value: object) -> object:
        return "127.0.0.1" if value == "localhost" else value

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("set both FLOWSIFT_TLS_CERT and FLOWSIFT_TLS_KEY, or neither")
        if self.previous_token and not self.token:
            raise ValueError("FLOWSIFT_PREVIOUS_TOKEN is set without FLOWSIFT_TOKEN; set FLOWSIFT_TOKEN too")
        if self.token and self.auth == "off":
            raise ValueError("FLOWSIFT_TOKEN is set and FLOWSIFT_AUTH is off; unset one of them")
        return self


def read_settings() -> ServiceSettings:
    return read_environment_settings(ServiceSettings)
