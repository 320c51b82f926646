"""The workgroup size and memory of a shader, where literals and module constants state them.

Whatever cannot be read that plainly counts as nothing and is left to the compiler, so these are lower bounds.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

WORKGROUP_LIMITS = (
    "maxComputeWorkgroupSizeX",
    "maxComputeWorkgroupSizeY",
    "maxComputeWorkgroupSizeZ",
    "maxComputeInvocationsPerWorkgroup",
    "maxComputeWorkgroupStorageSize",
)

_LONGEST = 4000
_UNREADABLE = (KeyError, ValueError, SyntaxError, ArithmeticError, RecursionError, MemoryError)
_DECLARATION = re.compile(r"\b(fn|const|override|alias|struct|var\s*<\s*workgroup\s*>)\s*(?<=[\s>])(\w+)")
_SIZE = re.compile(r"@workgroup_size\s*\(([^@]*)\)")
_ATTRIBUTE = re.compile(r"@\w+\s*\([^)]*\)")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_LOCAL = re.compile(r"\b(?:let|var|const)\s+(\w+)|\b(\w+)\s*:")
_INTEGER_CONSTANT = re.compile(r"\s*(?::\s*[ui]32\s*)?=([^;]*);")
_SUFFIX = re.compile(r"\b(\d+|0[xX][\da-fA-F]+)[ui]\b")
# Python's parser prints warnings for some of this.
_NOT_INTEGER = re.compile(r"[^\w\s,()+*/%<>-]|\b\d+[^\dxX\W]")
_SHAPED = re.compile(r"(?:vec|mat([234])x)([234])(?:([fhiu])|<(.+)>)")

_ARITHMETIC: Mapping[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda value, bits: value << min(bits, 64),
    ast.RShift: operator.rshift,
}


def workgroup_needs(code: str) -> dict[str, int]:
    """`code` has no comments."""
    module = _Module(code)
    sizes = [1, 1, 1]
    for axis, text in enumerate(_split(module.size)[:3]):
        with suppress(*_UNREADABLE):
            sizes[axis] = module.number(text)
    memory = 0
    for name in module.used_by_main():
        kind, text = module.declarations[name]
        if kind.startswith("var"):
            with suppress(*_UNREADABLE):
                memory += _round_up(module.layout(text.strip().strip(":;"))[0], 16)
    x, y, z = sizes
    return dict(zip(WORKGROUP_LIMITS, (x, y, z, x * y * z, min(memory, 1 << 60)), strict=True))


class _Module:
    """`declarations` has each name's keyword, and the text that follows the name."""

    def __init__(self, code: str) -> None:
        self.declarations: dict[str, tuple[str, str]] = {}
        self.size = ""
        for text in _top_level(code):
            if found := _DECLARATION.search(text):
                self.declarations[found[2]] = found[1], text[found.end() :]
                if found[2] == "main" and (size := _SIZE.search(text[: found.start()][-_LONGEST:])):
                    self.size = size[1]
        self._numbers: dict[str, int] = {}
        # What was tried and has no answer is not tried again, however often it is named.
        self._tried: set[str] = set()
        self._layouts = {"f16": (2, 2)} | dict.fromkeys(("f32", "i32", "u32", "bool"), (4, 4))

    def used_by_main(self) -> set[str]:
        """Only what the entry point reaches takes memory. A name that a function declares is its own."""
        used: set[str] = set()
        waiting = {"main"} & self.declarations.keys()
        while waiting:
            used.add(name := waiting.pop())
            text = self.declarations[name][1]
            names = set(_NAME.findall(text)) - {local or typed for local, typed in _LOCAL.findall(text)}
            waiting.update(word for word in names if word in self.declarations and word not in used)
        return used

    def layout(self, kind: str) -> tuple[int, int]:
        """Size and alignment of a type."""
        kind = "".join(_short(kind).split())
        if kind not in self._layouts:
            self._layouts[kind] = self._layout(self._once(kind))
        return self._layouts[kind]

    def _once(self, name: str) -> str:
        if name in self._tried:
            raise ValueError
        self._tried.add(name)
        return name

    def _layout(self, kind: str) -> tuple[int, int]:
        if kind.startswith("atomic<"):
            return 4, 4
        if kind.startswith("array<"):
            element, count = _split(kind.removeprefix("array<")[:-1])
            size, align = self.layout(element)
            return _round_up(size, align) * self.number(count), align
        if shaped := _SHAPED.fullmatch(kind):
            columns, rows, suffix, component = shaped.groups()
            scalar = self.layout(component or ("f16" if suffix == "h" else "f32"))[0]
            align = scalar * (2 if rows == "2" else 4)
            return (int(columns) * align if columns else int(rows) * scalar), align
        keyword, body = self.declarations[kind]
        if keyword != "struct":
            return self.layout(body.strip().strip("=;"))
        end, widest = 0, 1
        for member in _split(_ATTRIBUTE.sub("", _short(body)).strip().strip("{}")):
            size, align = self.layout(member.partition(":")[2])
            end, widest = _round_up(end, align) + size, max(widest, align)
        return _round_up(end, widest), widest

    def number(self, text: str) -> int:
        plain = _SUFFIX.sub(r"\1", _short(text))
        if _NOT_INTEGER.search(plain):
            raise ValueError
        return self._value(ast.parse(f"({plain})", mode="eval").body)

    def _value(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(int(result)):
                pass
            case ast.Name(name) if name in self._numbers:
                result = self._numbers[name]
            case ast.Name(name) if constant := _INTEGER_CONSTANT.match(
                self.declarations[self._once(name)][1]
            ):
                result = self._numbers[name] = self.number(constant[1])
            case ast.Call(ast.Name("u32" | "i32" | "min" | "max" as name), arguments):
                result = (min if name == "min" else max)(map(self._value, arguments))
            case ast.BinOp(left, operation, right):
                result = _ARITHMETIC[type(operation)](self._value(left), self._value(right))
            case _:
                raise ValueError
        if not 0 <= result < 1 << 32:
            raise ValueError
        return result


def _short(text: str) -> str:
    if len(text) > _LONGEST:
        raise ValueError
    return text


def _top_level(code: str) -> Iterator[str]:
    start = depth = 0
    for mark in re.finditer(r"[{};]", code):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0:
            yield code[start : mark.end()]
            start = mark.end()


def _split(text: str) -> list[str]:
    """At the commas that are in no brackets. Shifts, and angles inside parentheses, are operators."""
    parts, parentheses, angles = [""], 0, 0
    for token in re.findall(r"<<|.", text, re.DOTALL):
        parentheses += (token == "(") - (token == ")")
        if not parentheses:
            angles = max(0, angles + (token == "<") - (token == ">"))
        if token == "," and not parentheses and not angles:
            parts.append("")
        else:
            parts[-1] += token
    return [part for part in parts if part.strip()]


def _round_up(size: int, step: int) -> int:
    return size + -size % step
