"""Change the value that a JSON text holds and leave the rest of the text alone, so that diffs stay small."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

_GAP = re.compile(r"[\s,:\ufeff]*")
_SCALARS = json.JSONDecoder()
_LINE_WIDTH = 120


@dataclass(frozen=True)
class _Node:
    """A value's span in the text. In an object, `lead` is where its key starts; elsewhere it is `start`."""

    key: str | None
    lead: int
    start: int
    end: int
    value: Any
    children: tuple["_Node", ...] = ()


def rewrite(text: str, new_value: Any) -> str:
    """`text`, which must be valid JSON, changed to hold `new_value`, with its keys in that order.

    Unchanged parts keep their bytes. New parts are laid out like their neighbours.
    """
    root = _parse(text, _skip(text, 0), None, None)
    return text[: root.start] + _Writer(text, root).change(root, new_value) + text[root.end :]


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _parse(text: str, start: int, key: str | None, lead: int | None) -> _Node:
    lead = start if lead is None else lead
    if text[start] not in "[{":
        value, end = _SCALARS.raw_decode(text, start)
        return _Node(key, lead, start, end, value)
    children = []
    at = _skip(text, start + 1)
    while text[at] not in "]}":
        if text[start] == "{":
            name, after = _SCALARS.raw_decode(text, at)
            children.append(_parse(text, _skip(text, after), name, at))
        else:
            children.append(_parse(text, at, None, None))
        at = _skip(text, children[-1].end)
    value = {c.key: c.value for c in children} if text[start] == "{" else [c.value for c in children]
    return _Node(key, lead, start, at + 1, value, tuple(children))


def _identity(value: Any) -> Any:
    """Equal for equal JSON: key order counts, 1.0 is 1, and true is not."""
    if isinstance(value, dict):
        return ("{", *((key, _identity(item)) for key, item in value.items()))
    if isinstance(value, list | tuple):
        return ("[", *map(_identity, value))
    return ("bool", value) if isinstance(value, bool) else value


def _likeness(old: Any, new: Any) -> int:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return 0
    return sum(len(repr(item)) for key, item in old.items() if key in new and new[key] == item)


def _entries(value: Any) -> list[tuple[str | None, Any]]:
    return list(value.items()) if isinstance(value, dict) else [(None, item) for item in value]


def _walk(node: _Node) -> Iterator[_Node]:
    yield node
    for child in node.children:
        yield from _walk(child)


def _pair_up(old: Sequence[_Node], new: list[tuple[str | None, Any]]) -> dict[int, int]:
    """For each new entry that continues an old one, the old one's position."""
    if old[0].key is not None:
        places = {child.key: index for index, child in enumerate(old)}
        return {index: places[key] for index, (key, _) in enumerate(new) if key in places}
    before, after = [_identity(child.value) for child in old], [_identity(item) for _, item in new]
    pairs: dict[int, int] = {}
    for _, i, i_end, j, j_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        pairs.update(zip(range(j, j_end), range(i, i_end), strict=False))
    return pairs


class _Writer:
    def __init__(self, text: str, root: _Node) -> None:
        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        filled = [node for node in _walk(root) if node.children]
        inline = [node for node in filled if not self._broken(node)]
        members = [child for node in filled for child in node.children if child.key is not None]
        self.step = self._indent(root.children[0].lead) if root.children else ""
        self.colon = ": " if not members or text[members[0].start - 1].isspace() else ":"
        self.comma = "," + self.colon[1:]
        self.pad = " " if any(text.startswith("{ ", node.start) for node in inline) else ""
        self.inlined = {type(node.value) for node in inline}

    def _broken(self, node: _Node) -> bool:
        return "\n" in self.text[node.start : node.children[0].lead]

    def _indent(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def change(self, node: _Node, value: Any, one_line: bool = False) -> str:
        if _identity(node.value) == _identity(value):
            return self.text[node.start : node.end]
        if node.children and type(node.value) is type(value) and value:
            return self._change_entries(node, _entries(value))
        return self._fresh(value, None if one_line else self._indent(node.start))

    def _change_entries(self, node: _Node, entries: list[tuple[str | None, Any]]) -> str:
        text, old = self.text, node.children
        opening = text[node.start : old[0].lead]
        one_line = not self._broken(node)
        usual_gap = self.comma if one_line else "," + self.newline + self._indent(old[0].lead)
        pairs = _pair_up(old, entries)
        parts = []
        for position, (key, item) in enumerate(entries):
            index = pairs.get(position)
            if position:
                parts.append(text[old[index - 1].end : old[index].lead] if index else usual_gap)
            if index is not None:
                parts.append(text[old[index].lead : old[index].start])
                parts.append(self.change(old[index], item, one_line))
                continue
            model = max(old, key=lambda child: _likeness(child.value, item))
            parts.append(self._label(key))
            if _likeness(model.value, item):
                parts.append(self.change(model, item, one_line))
            else:
                parts.append(self._fresh(item, None if one_line else self._indent(old[0].lead)))
        return opening + "".join(parts) + text[old[-1].end : node.end]

    def _label(self, key: str | None) -> str:
        return "" if key is None else self._fresh(key, None) + self.colon

    def _fresh(self, value: Any, indent: str | None) -> str:
        """New text for a value on a line with this indentation; None keeps it to one line."""
        if not (isinstance(value, dict | list | tuple) and value):
            return json.dumps(value, ensure_ascii=self.text.isascii(), allow_nan=False)
        entries = _entries(value)
        left, right, pad = ("{", "}", self.pad) if isinstance(value, dict) else ("[", "]", "")
        flat = self.comma.join(self._label(key) + self._fresh(item, None) for key, item in entries)
        if indent is None or not self.step or self._fits(value, len(indent) + len(flat)):
            return left + pad + flat + pad + right
        inner = indent + self.step
        lines = [self.newline + inner + self._label(key) + self._fresh(item, inner) for key, item in entries]
        return left + ",".join(lines) + self.newline + indent + right

    def _fits(self, value: Any, width: int) -> bool:
        lone_text = isinstance(value, list) and len(value) == 1 and isinstance(value[0], str)
        room = _LINE_WIDTH - 24  # what a key and brackets leave
        return type(value) in self.inlined and (lone_text or width <= room)
