"""Read settings from environment variables, with errors that quote no secret."""

from typing import Annotated

from pydantic import AfterValidator, SecretStr, ValidationError
from pydantic_settings import BaseSettings

from flowsift.errors import FlowsiftError


def _validate_token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()  # a token read from a file often ends in a newline
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("expected printable ASCII on one line")
    return SecretStr(text)


Token = Annotated[SecretStr, AfterValidator(_validate_token)]


def read_environment_settings[T: BaseSettings](settings_class: type[T], prefix: str | None = None) -> T:
    prefix = prefix or settings_class.model_config["env_prefix"]
    try:
        return settings_class(_env_prefix=prefix)
    except ValidationError as error:
        # pydantic's own message quotes the values, which may be secrets.
        messages = []
        for detail in error.errors():
            name = f"{prefix}{detail['loc'][0]}".upper() if detail["loc"] else "Settings"
            messages.append(f"{name}: {detail['msg'].removeprefix('Value error, ')}.")
        raise FlowsiftError("\n".join(messages)) from None
