"""The workgroup size and memory of a shader, where literals and module constants state them.

Whatever cannot be read that plainly counts as nothing and is left to the compiler, so these are lower bounds.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping

_BRACE = re.compile(r"[{}]")
_CONSTANT = re.compile(r"\b(?:const|override)\s+(\w+)\s*(?::\s*[ui]32\s*)?=([^;]{1,300});")
_SIZE = re.compile(r"@workgroup_size\s*\(([^@{};]{1,300})\)[^{};]{0,300}?\bfn\s+main\b")
_SHARED = re.compile(r"\bvar\s*<\s*workgroup\s*>\s*(\w+)\s*:([^;]{1,300});")
_FUNCTION = re.compile(r"\bfn\s+(\w+)")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_DECLARED = re.compile(r"\b(?:let|var|const)\s+(\w+)|\b(\w+)\s*:")
_SUFFIX = re.compile(r"\b(\d+|0[xX][\da-fA-F]+)[ui]\b")
_ARRAY = re.compile(r"array<(.+),([^,]+)>")
_ELEMENT = re.compile(r"(?:vec([234]))?(?:atomic)?<?([fiu]32|f16|(?<=\d)[fiuh])>?")

_ARITHMETIC: Mapping[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda value, bits: value << min(bits, 64),
    ast.RShift: operator.rshift,
}

WORKGROUP_LIMITS = (
    "maxComputeWorkgroupSizeX",
    "maxComputeWorkgroupSizeY",
    "maxComputeWorkgroupSizeZ",
    "maxComputeInvocationsPerWorkgroup",
    "maxComputeWorkgroupStorageSize",
)


def workgroup_needs(code: str) -> dict[str, int]:
    """`code` has no comments."""
    module, functions = _split(code)
    constants: dict[str, int] = {}
    for name, text in _CONSTANT.findall(module):
        if values := _numbers(text, constants):
            constants[name] = values[0]
    stated = _SIZE.search(module)
    x, y, z, *_ = [*(_numbers(stated[1], constants) if stated else []), 1, 1, 1]
    shared = _SHARED.findall(module)
    used = _used_by_main(functions) if shared else set()
    memory = sum(math.ceil(_bytes(kind, constants) / 16) * 16 for name, kind in shared if name in used)
    return dict(zip(WORKGROUP_LIMITS, (x, y, z, x * y * z, memory), strict=True))


def _split(code: str) -> tuple[str, dict[str, str]]:
    """The text outside all braces, and each function with its parameters and body."""
    module, functions = [], {}
    depth = start = opened = 0
    for brace in _BRACE.finditer(code):
        depth += 1 if brace[0] == "{" else -1
        if depth == 1 and brace[0] == "{":
            opened = brace.start()
            module.append(code[start:opened] + "{}")
        elif depth == 0:
            if header := _FUNCTION.search(code, start, opened):
                functions[header[1]] = code[header.end() : brace.end()]
            start = brace.end()
    return "".join(module) + (code[start:] if depth == 0 else ""), functions


def _used_by_main(functions: dict[str, str]) -> set[str]:
    """Only variables that the entry point reaches take memory. A name that a function declares is its own."""
    used, waiting = set[str](), ["main"]
    while waiting:
        text = functions.get(waiting.pop(), "")
        names = set(_NAME.findall(text)) - {local or typed for local, typed in _DECLARED.findall(text)} - used
        used |= names
        waiting += names & functions.keys()
    return used


def _bytes(kind: str, constants: Mapping[str, int]) -> int:
    kind, count = "".join(kind.split()), 1
    while array := _ARRAY.fullmatch(kind):
        kind, count = array[1], count * (_numbers(array[2], constants) or [0])[0]
    element = _ELEMENT.fullmatch(kind)
    if not element:
        return 0
    return count * {None: 1, "2": 2}.get(element[1], 4) * (2 if element[2] in ("f16", "h") else 4)


def _numbers(text: str, constants: Mapping[str, int]) -> list[int]:
    """The values of comma-separated integer expressions; none unless all are known."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                result = number
            case ast.Name(name):
                result = constants[name]
            case ast.Call(ast.Name("u32" | "i32"), [argument]):
                result = value(argument)
            case ast.BinOp(left, operation, right):
                result = _ARITHMETIC[type(operation)](value(left), value(right))
            case _:
                raise ValueError
        if not 0 <= result < 1 << 32:
            raise ValueError
        return result

    plain = _SUFFIX.sub(r"\1", text).strip().removesuffix(",")
    if re.search(r"[^\w\s,()+*/%<>-]|\b\d+[^\dxX\W]", plain):  # Python's parser warns about some of these.
        return []
    try:
        tree = ast.parse(f"({plain},)", mode="eval").body
        return [value(item) for item in tree.elts] if isinstance(tree, ast.Tuple) else []
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return []
