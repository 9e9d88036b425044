"""The base class of outputs that post to an HTTP receiver, and checks of the receiver's responses."""

import logging
import ssl
from collections.abc import Sequence
from typing import ClassVar

import httpx
import msgspec

from flowsift.errors import DeliveryError, FlowsiftError
from flowsift.outputs.base import Output, PayloadRejectedError
from flowsift.outputs.settings import OutputSettings, get_variable_name


class HttpOutput(Output):
    required_settings: ClassVar[tuple[str, ...]] = ("url",)
    optional_settings: ClassVar[tuple[str, ...]] = ("token", "user", "ca_file", "dead_letter_path")
    token_scheme: ClassVar[str] = "Bearer"

    def __init__(self, settings: OutputSettings) -> None:
        super().__init__(settings)
        assert settings.url
        self.url = httpx.URL(settings.url.get_secret_value())
        token = settings.token.get_secret_value() if settings.token else ""
        try:
            ssl_context = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise FlowsiftError(
                f"{get_variable_name('ca_file')}: cannot read PEM certificates ({error})"
            ) from error
        # httpx logs each URL, which may contain a secret.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        self._client = httpx.AsyncClient(
            auth=(settings.user, token) if settings.user else None,
            headers={"Authorization": f"{self.token_scheme} {token}"} if token and not settings.user else {},
            verify=ssl_context,
            timeout=None,
        )

    async def post_body(
        self, url: httpx.URL, body: bytes, content_type: str = "application/json"
    ) -> httpx.Response:
        # Exception and response texts can contain the URL or a header, so errors include neither.
        try:
            return await self._client.post(url, content=body, headers={"Content-Type": content_type})
        except (httpx.HTTPError, OSError) as error:
            if _is_certificate_error(error):
                raise DeliveryError(
                    f"the TLS certificate is not trusted; see {get_variable_name('ca_file')}"
                ) from None
            raise DeliveryError(
                f"no response ({type(error).__name__}); check {get_variable_name('url')}"
            ) from None

    async def close(self) -> None:
        await self._client.aclose()


def check_status(response: httpx.Response, payload_statuses: Sequence[int] = (413,)) -> None:
    """Raise PayloadRejectedError for `payload_statuses`, and DeliveryError for any other non-2xx status."""
    if not response.is_success:
        hint = f"; check {get_variable_name('token')}" if response.status_code in (401, 403) else ""
        error_type = PayloadRejectedError if response.status_code in payload_statuses else DeliveryError
        raise error_type(f"received HTTP {response.status_code}{hint}")


def decode_response[T](body: bytes, response_type: type[T]) -> T:
    """Status 200 alone does not confirm delivery: a login page or another service returns it too."""
    try:
        return msgspec.json.decode(body, type=response_type)
    except msgspec.DecodeError, UnicodeDecodeError:
        raise DeliveryError(f"unexpected response format; check {get_variable_name('url')}") from None


def _is_certificate_error(error: BaseException | None) -> bool:
    """httpx and httpcore each wrap the ssl module's exception."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
