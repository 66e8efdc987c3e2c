"""The configuration: one TOML file, under environment variables, under command-line options."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from dicomnode.console.settings import ConsoleSettings
from dicomnode.service.settings import NodeSettings

ENV_PREFIX = "MEDIASTINODE_"
CONFIG_VARIABLE = f"{ENV_PREFIX}CONFIG"

Key = tuple[str, ...]  # ("dicom", "port")


class Settings(NodeSettings):
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)


class ConfigurationError(Exception):
    """The settings cannot be used. The message names each key and never quotes a secret."""


def load_settings(file: Path | None, options: Mapping[Key, object] | None = None) -> Settings:
    """Relative paths count from the file's folder. Options that are None were not given."""
    table = _read(file) if file else {}
    for key, value in [*_from_environment(), *(options or {}).items()]:
        if value is not None:
            _put(table, key, value)
    try:
        return Settings.model_validate(table, context={"folder": file.parent if file else Path()})
    except ValidationError as error:
        raise ConfigurationError("\n".join(map(_explain, error.errors()))) from None


def _read(file: Path) -> dict[str, object]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file} is not UTF-8: save it as UTF-8, as TOML asks") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"{file} is not valid TOML: {error}") from None


def _from_environment() -> Iterator[tuple[Key, object]]:
    for name, text in sorted(os.environ.items()):
        if not name.startswith(ENV_PREFIX) or name == CONFIG_VARIABLE:
            continue
        key = tuple(name.removeprefix(ENV_PREFIX).lower().split("__"))
        # Kubernetes sets these for a service that is named after the product.
        if len(key) == 1 and key[0].startswith(("port", "service_")):
            continue
        try:
            is_toml = text.startswith(("[", "{"))
            yield key, tomllib.loads(f"value = {text}")["value"] if is_toml else text
        except tomllib.TOMLDecodeError as error:
            raise ConfigurationError(f"{name} is not a TOML list or table: {error}") from None


def _put(table: dict[str, Any], key: Key, value: object) -> None:
    # Variable names are upper case, while a destination's name keeps the file's spelling.
    name = next((name for name in table if name.lower() == key[0]), key[0])
    if len(key) == 1:
        table[name] = value
        return
    if not isinstance(table.setdefault(name, {}), dict):
        raise ConfigurationError(f"{name}: is not a table, so {'.'.join(key)} cannot be set")
    _put(table[name], key[1:], value)


def _explain(error: ErrorDetails) -> str:
    place = error["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(place[-1]).lower(), _keys_at(place[:-1]), n=1)
        return f"{key}: unknown setting" + (f"; did you mean {close[0]!r}?" if close else "")
    message = error["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
    return f"{key}: {message}" if key else message


def _keys_at(place: tuple[int | str, ...]) -> list[str]:
    kind: Any = Settings
    for part in place:
        if get_origin(kind) is dict:
            kind = get_args(kind)[1]
        elif get_origin(kind) is tuple:
            kind = get_args(kind)[0]
        else:
            kind = kind.model_fields[part].annotation
        if type(None) in get_args(kind):
            kind = get_args(kind)[0]
    return list(kind.model_fields) if issubclass(kind, BaseModel) else []
