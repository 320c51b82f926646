"""What is read from rendered WGSL: its `enable` lines, and what it plainly asks of a device."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from wgfarm_kernels.planning.workgroup import workgroup_needs

_COMMENT_MARK = re.compile(r"//|/\*")
_NESTED_MARK = re.compile(r"/\*|\*/|\n")
_DIRECTIVE = re.compile(r"\benable\s([^;]{0,500});")
_ENABLE = re.compile(rf"^[ \t]*{_DIRECTIVE.pattern}", re.MULTILINE)
_COLLECTIVES = (
    "subgroup(?:(?:Exclusive|Inclusive)?(?:Add|Mul)|And|Or|Xor|Min|Max|All|Any|Ballot|Elect"
    "|Broadcast(?:First)?|Shuffle(?:Xor|Up|Down)?)|quad(?:Broadcast|Swap(?:X|Y|Diagonal))"
)
_HALF_LITERAL = r"(?<![\w.])(?:0[xX][\da-fA-F.]*+[pP][+-]?\d+|\.?\d[\d.]*+(?:[eE][+-]?\d+)?)h\b"
_IMPLIED_BY = {
    "f16": re.compile(rf"\bf16\b|{_HALF_LITERAL}", re.ASCII),
    "subgroups": re.compile(
        rf"\b(?:{_COLLECTIVES})\s*\(|@builtin\s*\(\s*(?:subgroup_(?:invocation_id|size|id)|num_subgroups)\s*\)"
    ),
    "subgroup_size_control": re.compile(r"@subgroup_size\s*\("),
}
_FEATURE_OF = {
    "f16": "shader-f16",
    "subgroups": "subgroups",
    "subgroup_size_control": "subgroup-size-control",
    "chromium_experimental_subgroup_matrix": "chromium-experimental-subgroup-matrix",
}
ENABLED_FEATURES = frozenset(_FEATURE_OF.values())

_TOKEN = re.compile(r"\w+|->|[=!<>]=|\S")
_OPERATORS = frozenset({"==", "!=", "<=", ">=", *"+-*/%<>&|^~!"})
_NUMERIC_CALLS = frozenset({"min", "max", "abs", "clamp", "bitcast", "f32", "i32", "u32"})


@dataclass(frozen=True, slots=True)
class Shader:
    """`code` is `wgsl` without comments. `needs` gives the least value of each limit that it runs with."""

    wgsl: str
    code: str
    features: frozenset[str]
    needs: dict[str, int]


def finish(rendered: str) -> Shader:
    """Adds the `enable` lines that the official runtime adds."""
    code = _replace_comments(rendered, lambda comment: "\n" * comment.count("\n"))
    stated = {name for line in _ENABLE.findall(code) for name in re.findall(r"\w+", line)}
    added = [name for name, used in _IMPLIED_BY.items() if name not in stated and used.search(code)]
    features = frozenset(_FEATURE_OF[name] for name in (*stated, *added) if name in _FEATURE_OF)
    return Shader(
        "".join(f"enable {name};\n" for name in added) + rendered, code, features, workgroup_needs(code)
    )


def without_extension(wgsl: str, name: str) -> str:
    """The same shader, line for line, with `name` taken out of its `enable` directives."""
    code = _replace_comments(wgsl, lambda comment: " " * len(comment))
    parts, position = [], 0
    for directive in _DIRECTIVE.finditer(code):
        names = re.findall(r"\w+", directive[1])
        if name in names:
            others = ", ".join(other for other in names if other != name)
            breaks = "\n" * wgsl.count("\n", *directive.span())
            parts += [wgsl[position : directive.start()], f"enable {others};" if others else "", breaks]
            position = directive.end()
    return "".join(parts) + wgsl[position:]


def _replace_comments(text: str, replacement: Callable[[str], str]) -> str:
    """Block comments nest. A line comment takes its line break with it."""
    parts, position = [], 0
    while opening := _COMMENT_MARK.search(text, position):
        parts.append(text[position : opening.start()])
        position, depth = len(text), 1
        for mark in _NESTED_MARK.finditer(text, opening.end()):
            depth += {"/*": 1, "*/": -1}.get(mark[0], 0)
            if (mark[0] == "\n") if opening[0] == "//" else depth == 0:
                position = mark.end()
                break
        parts.append(replacement(text[opening.start() : position]))
    return "".join(parts) + text[position:]


@lru_cache(maxsize=64)
def computes_with(code: str, bindings: frozenset[str]) -> bool:
    """Whether an element of these int64 bindings is used as a number, which the runtime refuses."""
    element = "<element>"
    tokens: list[str] = []
    depth = 0
    for token in _TOKEN.findall(code):
        if depth or (token == "[" and tokens and tokens[-1].isidentifier()):
            depth += (token == "[") - (token == "]")
            if not depth:
                tokens[-1] = element if tokens[-1] in bindings else "<other>"
        else:
            tokens.append(token)

    copies, declared = {element}, ""
    padded = ["", *tokens, "", ""]
    for at, token in enumerate(tokens, 1):
        declared = padded[at + 1] if token in ("let", "var") else "" if token == ";" else declared
        if token not in copies:
            continue
        left, right = at - 1, at + 1
        while padded[left] == "(" and padded[right] == ")":
            left, right = left - 1, right + 1
        before, after = padded[left], padded[right]
        if before == "=" and after == ";" and declared:
            copies.add(declared)
        first_argument = before == "(" and padded[left - 1] in _NUMERIC_CALLS
        if first_argument or before in _OPERATORS or after in _OPERATORS or after in (".", "["):
            return True
    return False
