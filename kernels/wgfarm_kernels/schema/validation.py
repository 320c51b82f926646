"""Holds JSON against a model, and words the first fault for the file's author."""

import re
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError

from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.jsonfile import json_place

M = TypeVar("M", bound=BaseModel)


def require(holds: object, cause: str) -> None:
    if not holds:
        raise ValueError(cause)


def one_of(names: Collection[str], what: str = "") -> AfterValidator:
    """`what` describes the names, where they are too many to list."""

    def known(name: str) -> str:
        if name not in names:
            raise ValueError(f"{name!r:.80} is not {what or 'one of ' + ', '.join(names)}")
        return name

    return AfterValidator(known)


def validated(model: type[M], data: Any, file: str, place: str = "") -> M:
    """`data` as a model. The first fault becomes an error with its place in the file."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = [(_written_path(data, fault), _cause(fault)) for fault in error.errors()]
    # A misspelt key also leaves a required one missing; the misspelling is the better report.
    path = next((path for path, cause in faults if cause == "unknown key"), faults[0][0])
    causes = dict.fromkeys(cause for where, cause in faults if where == path)
    cause = ", or ".join(causes).replace(", or should be ", ", or ")
    raise PackageError(file, json_place([place, *path]).removeprefix("."), cause)


def _written_path(data: Any, fault: Any) -> list[str | int]:
    """Pydantic's location without the labels that it adds for the arms of unions."""
    path = []
    for part in fault["loc"]:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            path.append(part)
            data = data[part]
    return [*path, fault["loc"][-1]] if fault["type"] == "missing" else path


def _cause(fault: Any) -> str:
    if fault["type"] == "union_tag_invalid":
        return "{discriminator} is {tag!r:.40}, not one of {expected_tags}".format(**fault["ctx"])
    plain = {
        "extra_forbidden": "unknown key",
        "missing": "this key is required",
        "model_type": "should be an object",
        "dict_type": "should be an object",
        "int_type": "should be a whole number",
        "too_short": "should not be empty",
        "string_too_short": "should not be empty",
    }
    return plain.get(fault["type"]) or re.sub(r"^(Value error,|Input) |(?<=a )valid ", "", fault["msg"])
