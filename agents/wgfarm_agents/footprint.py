"""The workgroup storage that a shader uses. wgpu does not check it, and would run what no browser does."""

import ast
import operator
import re
from collections.abc import Callable, Iterator

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DECLARATION = re.compile(
    r"\b(fn|const|override|alias|struct|var\s*<\s*workgroup\s*>)\s*(\w+)(.*)", re.DOTALL
)
_ATTRIBUTE = re.compile(r"@\w+\s*\([^)]*\)")
_SHAPED = re.compile(r"(?:vec|mat([234])x)([234])(?:([fhiu])|<(.+)>)")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda a, b: a << min(b, 64),
    ast.RShift: operator.rshift,
}


def workgroup_bytes(wgsl: str) -> int:
    """What `main` uses, as WebGPU counts it. A variable whose size cannot be worked out counts as none."""
    if not re.search(r"<\s*workgroup\s*>", wgsl):
        return 0
    module = _Module(wgsl)
    total = 0
    for name in module.used_by("main"):
        kind, text = module.declarations[name]
        if kind.startswith("var"):
            try:
                total += _round_up(module.layout(text.strip(" \n\t\r:;"))[0], 16)
            except (KeyError, ValueError, SyntaxError, ArithmeticError, RecursionError, MemoryError):
                continue
    return total


class _Module:
    def __init__(self, wgsl: str) -> None:
        found = map(_DECLARATION.search, _top_level(_COMMENT.sub(" ", wgsl)))
        self.declarations = {each[2]: (each[1], each[3]) for each in found if each}
        self._numbers: dict[str, int] = {}
        self._layouts = {"f16": (2, 2)} | dict.fromkeys(("f32", "i32", "u32", "bool"), (4, 4))

    def used_by(self, name: str) -> set[str]:
        used: set[str] = set()
        names = {name}
        while names := (names & self.declarations.keys()) - used:
            used |= names
            names = {
                word for each in names for word in re.findall(r"(?<![.\w])\w+", self.declarations[each][1])
            }
        return used

    def layout(self, type_text: str) -> tuple[int, int]:
        """Size and alignment."""
        text = "".join(type_text.split())
        if text not in self._layouts:
            self._layouts[text] = self._layout(text)
        return self._layouts[text]

    def _layout(self, text: str) -> tuple[int, int]:
        if text.startswith("atomic<"):
            return 4, 4
        if text.startswith("array<"):
            element, count = _split(text[len("array<") : -1])
            size, align = self.layout(element)
            return _round_up(size, align) * self._number(count), align
        if shaped := _SHAPED.fullmatch(text):
            columns, rows, suffix, element = shaped.groups()
            scalar = self.layout(element or ("f16" if suffix == "h" else "f32"))[0]
            align = scalar * (2 if rows == "2" else 4)
            return (int(columns) * align if columns else int(rows) * scalar), align
        kind, body = self.declarations[text]
        if kind != "struct":
            return self.layout(body.strip(" \n\t\r=;"))
        end, widest = 0, 1
        for member in _split(_ATTRIBUTE.sub("", body).strip(" \n\t\r{}")):
            size, align = self.layout(member.partition(":")[2])
            end, widest = _round_up(end, align) + size, max(widest, align)
        return _round_up(end, widest), widest

    def _number(self, text: str) -> int:
        plain = re.sub(r"\b(\d+|0x[\da-fA-F]+)[iu]\b", r"\1", text)
        return self._evaluate(ast.parse(f"({plain})", mode="eval").body)

    def _evaluate(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(value)):
                return value
            case ast.Name(id=name):
                if name not in self._numbers:
                    self._numbers[name] = self._number(
                        self.declarations[name][1].partition("=")[2].rstrip(";")
                    )
                return self._numbers[name]
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](self._evaluate(left), self._evaluate(right)) % 2**64
            case ast.Call(func=ast.Name(id="u32" | "i32" | "min" | "max" as name), args=arguments):
                return (min if name == "min" else max)(map(self._evaluate, arguments))
        raise ValueError("not a plain integer expression")


def _top_level(code: str) -> Iterator[str]:
    start = depth = 0
    for mark in re.finditer(r"[{};]", code):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0:
            yield code[start : mark.end()]
            start = mark.end()


def _split(text: str) -> list[str]:
    """At the commas that are in no brackets. Angles inside parentheses are operators."""
    parts, parentheses, angles = [""], 0, 0
    for letter in text:
        parentheses += (letter == "(") - (letter == ")")
        angles += 0 if parentheses else (letter == "<") - (letter == ">")
        if letter == "," and not parentheses and not angles:
            parts.append("")
        else:
            parts[-1] += letter
    return [part for part in parts if part.strip()]


def _round_up(size: int, step: int) -> int:
    return size + -size % step
