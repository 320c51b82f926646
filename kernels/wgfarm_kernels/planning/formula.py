"""A manifest's values that hold expressions, and the parts of a scope that they read."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from wgfarm_kernels.dialect import DialectError, compile_expression, retag
from wgfarm_kernels.planning.clock import clock
from wgfarm_kernels.planning.memo import Memo, compact

Path = tuple[str, ...]
Reads = frozenset[Path]

MAX_VALUE_CHARACTERS = 1 << 16

_FORMULAS = Memo(50_000)


class Fault(Exception):
    """Why a call cannot be planned. Memos hold these in place of values."""


class Formula:
    """A JSON value in which every string, at any depth, is an expression. `label` says what it is for."""

    def __init__(self, label: str, written: Any) -> None:
        self.label, self.written = label, written
        self.reads: Reads = frozenset()
        self.names: frozenset[str] = frozenset()
        self.syntax_error = ""
        self._compiled = self._compile(written)

    @classmethod
    def of(cls, label: str, written: Any) -> "Formula":
        """The same object for the same label and value."""
        return _FORMULAS.make((label, repr(written)), lambda: cls(label, written))

    def fault(self, cause: str) -> Fault:
        return Fault(f"{self.label} `{self.written!s:.400}`: {cause}")

    def evaluate(self, scope: Mapping[str, Any]) -> Any:
        if self.syntax_error:
            raise self.fault(self.syntax_error)
        try:
            if type(self.written) is str:
                clock.tick()
                value = self._compiled.evaluate(scope)
                return self._counted(value, [0]) if isinstance(value, list | dict | str) else value
            return self._walk(self._compiled, scope, [0])
        except DialectError as error:
            raise self.fault(str(error)) from None

    def _compile(self, written: Any) -> Any:
        if isinstance(written, list):
            return [self._compile(item) for item in written]
        if isinstance(written, dict):
            return {key: self._compile(item) for key, item in written.items()}
        if not isinstance(written, str):
            return retag(written)
        try:
            expression = compile_expression(written)
        except DialectError as error:
            self.syntax_error = str(error)
            return None
        self.reads |= expression.reads
        self.names |= expression.names
        return expression

    def _walk(self, part: Any, scope: Mapping[str, Any], size: list[int]) -> Any:
        if isinstance(part, list):
            return [self._walk(item, scope, size) for item in part]
        if isinstance(part, dict):
            return {key: self._walk(item, scope, size) for key, item in part.items()}
        if part is None or isinstance(part, int | float):
            return part
        clock.tick()
        return self._counted(part.evaluate(scope), size)

    def _counted(self, value: Any, size: list[int]) -> Any:
        """Without a limit, a few derives could double a list until memory ends."""
        try:
            size[0] += len(repr(value))
        except RecursionError:
            raise self.fault("the value is nested too deeply") from None
        if size[0] > MAX_VALUE_CHARACTERS:
            raise self.fault(f"the value is longer than {MAX_VALUE_CHARACTERS:,} characters")
        return value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def whole(value: Any) -> int | None:
    """The value if it is a whole number."""
    return int(value) if is_number(value) and value % 1 == 0 else None


def under(root: str, reads: Iterable[Path]) -> Reads:
    """What is read of one name. The empty path stands for all of it."""
    return frozenset(path[1:] for path in reads if path[0] == root)


def derives_read(reads: Reads, known: Collection[str]) -> list[str]:
    """Those of `known` that are read by bare name or through `derive`. Reading it whole reads them all."""
    if ("derive",) in reads:
        return list(known)
    names = {path[1] if path[0] == "derive" else path[0] for path in reads}
    return sorted(name for name in names if name in known)


def fingerprint(scope: Mapping[str, Any], paths: Iterable[Path]) -> str:
    """Equal only for scopes with the same values at these paths. Unlike `==`, it tells 1 from true."""
    found = []
    for path in paths:
        value: Any = scope
        for depth, key in enumerate(path):
            if type(value) is frozenset:
                value = key in value
            elif type(value) is dict and key in value:
                value = value[key]
                continue
            else:
                value = (depth,) if type(value) is dict else (depth, value)
            break
        found.append(value)
    return compact(repr(found))


class View(dict[Reads, str]):
    """A device or a set of tunables. `view[reads]` is the fingerprint of the part that `reads` sees."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content

    def __missing__(self, reads: Reads) -> str:
        self[reads] = seen = fingerprint(self.content, sorted(reads))
        return seen
