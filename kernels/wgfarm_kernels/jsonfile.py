"""The one reader of a package's JSON and text files."""

import json
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from wgfarm_kernels.errors import PackageError

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 64

_NEGATIVE_ZERO = re.compile(r"-0(?![.\d])")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def decode(data: bytes, file: str, limit: int = MAX_FILE_BYTES) -> str:
    """UTF-8, without a byte order mark."""
    check_size(len(data), file, limit)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PackageError(file, f"line {line}", "the file is not UTF-8 text") from None


def check_size(size: int, file: str, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise PackageError(file, "", f"the file has {size:,} bytes; the limit is {limit:,}")


def parse_json(data: bytes, file: str, limit: int = MAX_FILE_BYTES) -> Any:
    """Strict JSON. A bare `-0` is read as `-0.0`, as in JavaScript."""
    text = decode(data, file, limit)
    too_deep = PackageError(file, "", f"lists and objects are nested more than {MAX_DEPTH} deep")

    def refuse_constant(word: str) -> NoReturn:
        found = re.search(rf"[\[:,]\s*({word})", text)
        raise json.JSONDecodeError(f"{word} is not JSON", text, found.start(1) if found else 0)

    try:
        # The hook makes long lists of integers several times slower, so only files that need it get it.
        value = json.loads(
            text, parse_int=_integer if _NEGATIVE_ZERO.search(text) else None, parse_constant=refuse_constant
        )
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise PackageError(file, f"line {error.lineno}, column {error.colno}", error.msg) from None
    except UnicodeEncodeError:
        raise PackageError(file, "", "a string holds half of a \\u surrogate pair") from None
    except ValueError:
        raise PackageError(file, "", "an integer has thousands of digits") from None
    except RecursionError:
        raise too_deep from None
    if _deeper_than(value, MAX_DEPTH):
        raise too_deep
    return value


def json_place(path: Iterable[str | int]) -> str:
    """`variants[2].when` for `("variants", 2, "when")`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def _integer(digits: str) -> int | float:
    return -0.0 if digits == "-0" else int(digits)


def _deeper_than(value: Any, limit: int) -> bool:
    level: list[Any] = [[value]]
    for _ in range(limit + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)
