"""Keeps passwords and keys out of the files and messages that people share."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

WITHHELD = "<withheld>"
"""The placeholder that replaces a secret in a file or a message."""

_PASSWORD = r"pass(?:word|wd|phrase)|pwd|api_?keys?"
_CREDENTIAL = (
    rf"{_PASSWORD}|secrets?|token|auth|authorization|credentials?|cookie|sig|signature"
    r"|(?:secret|access|private|account|auth|licen[cs]e|subscription|app)_?key"
)
# These names mark only strings as secret, so `max_tokens=5` or a game's `secret=7` is kept.
_NAME_OF_TEXT = re.compile(rf"(?:.*_)?(?:{_CREDENTIAL}|pass|pw)(?:_\d+)?")
_NAME_OF_ANYTHING = re.compile(rf".*(?:{_PASSWORD})(?:_\d+)?")
_KEY_IN_TEXT = (
    rf"\b\w{{0,30}}(?:{_PASSWORD}|secret|(?:access|account|secret)_?key|(?:access|auth|api)_?token)"
)
# Each pattern has two groups: the text before a secret, and the secret.
_IN_TEXT = [
    # scheme://user:password@host, and https://token@host
    re.compile(r"(://[^\s/:]*:)(?!\d+/)(\S+)(?=@)"),
    re.compile(r"(\bhttps?://)([^\s/:@]+)(?=@)"),
    # Oracle's user/password@host, and user:password@tcp(host) of MySQL's drivers.
    re.compile(r"(\bjdbc:oracle:\w+:\w+/|^\w+:(?=\S+@(?:tcp|unix)\())(\S+)(?=@)"),
    re.compile(rf"(?i)([?&](?:key|[\w-]{{0,30}}(?:{_CREDENTIAL}))=)([^\s&;'\"]+)"),
    # A secret in a connection string or JSON, which may be in quotes or braces.
    re.compile(
        rf"""(?i)({_KEY_IN_TEXT}(?: ?= ?|"\s*:\s*))('[^']*'|"[^"]*"|\{{[^}}]*\}}|[^\s&;'"]+)"""
    ),
    re.compile(r"(\bBearer )([\w.~+/=-]{8,})"),
]
# Replacing every occurrence of a shorter secret would garble messages.
_SHORTEST_REMEMBERED = 4
_DEEPEST = 32

_remembered: set[str] = set()


@lru_cache(maxsize=1024)
def names_a_secret(name: str) -> bool:
    return bool(_NAME_OF_TEXT.fullmatch(_in_snake_case(name)))


def without_secrets(value: Any) -> Any:
    """Returns the value with each secret in its dictionaries, lists and strings replaced."""
    return _redacted(value, "", [], _DEEPEST)


def secrets_in(value: Any) -> list[str]:
    _redacted(value, "", found := list[str](), _DEEPEST)
    return found


def remember_secrets(value: Any) -> None:
    """Registers the value's secrets, so that `scrubbed` removes them from any later text."""
    for secret in secrets_in(value):
        forms = secret, unquote(secret), secret.strip("'\"{}")
        _remembered.update(form for form in forms if len(form) >= _SHORTEST_REMEMBERED)


def scrubbed(text: str) -> str:
    """Returns the text without secrets. An environment's exception may quote its arguments."""
    for secret in sorted(_remembered, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", WITHHELD, text)
    return _redacted_text(text, [])


def scrub_exception(error: BaseException | None) -> None:
    """Removes secrets from an exception and its causes, which a traceback would print."""
    for _ in range(_DEEPEST):
        if error is None:
            return
        error.args = tuple(scrubbed(x) if isinstance(x, str) else x for x in error.args)
        error = error.__cause__ or error.__context__


def texts_in(value: Any, depth: int = _DEEPEST) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple) and depth:
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(each, depth - 1)


def _redacted(value: Any, name: str, found: list[str], depth: int) -> Any:
    """Returns `value` redacted, and adds its secrets to `found`. `name` is the value's key."""
    is_secret = name and names_a_secret(name)
    if type(value) is dict and depth:
        # Every string in `credentials={...}` is secret, whatever the inner keys are.
        return {
            key: _redacted(each, name if is_secret else str(key), found, depth - 1)
            for key, each in value.items()
        }
    if type(value) in (list, tuple) and depth:
        return type(value)(_redacted(each, name, found, depth - 1) for each in value)
    # The command line reads `password=1234` as a number.
    is_a_pin = type(value) in (int, float) and name and _is_a_password(name)
    # A short "token" is more likely a cryptocurrency's name or a marker in a text.
    shortest = 8 if name[-5:].lower() == "token" else 1
    is_text = isinstance(value, str) and len(value) >= shortest and value != WITHHELD
    if is_a_pin or (is_secret and is_text):
        found.append(str(value))
        return WITHHELD
    return _redacted_text(value, found) if type(value) is str else value


def _redacted_text(text: str, found: list[str]) -> str:
    def withhold(match: re.Match[str]) -> str:
        if match[2].startswith(WITHHELD):
            return match[0]
        found.append(match[2])
        return match[1] + WITHHELD

    for pattern in _IN_TEXT:
        text = pattern.sub(withhold, text)
    return text


@lru_cache(maxsize=1024)
def _is_a_password(name: str) -> bool:
    return bool(_NAME_OF_ANYTHING.fullmatch(_in_snake_case(name)))


def _in_snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", str(name)[:200]).lower()
