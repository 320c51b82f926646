"""Cuts a source into jinja2's tokens by the JavaScript library's rules.

jinja2's own lexer differs in whitespace control, line ends, escapes and number literals, and each
of those would change a shader or accept one that a browser refuses.
"""

import bisect
import re
from collections.abc import Iterator

from jinja2.lexer import Token, operators

from . import doubles
from .doubles import WHITESPACE
from .limits import MAX_SOURCE, MAX_TOKENS, DialectError, excerpt

_INDENT = re.compile(r"(?<![^\n\r\u2028\u2029])[ \t]++(?=\{[#%-])")
_TRIMMED_NEWLINE = re.compile(r"(?<=[#%-]\})\n")
_OPENING = re.compile(r"\{([{%#])(-?)")
_SPACE = re.compile(f"[{WHITESPACE}]*")
_TOKEN = re.compile(
    r"""(?P<end>-?[%}]\})
      | (?P<nested>\{[{%#])
      | (?P<number>[+-]?[0-9]+(?:\.[0-9]+)?)
      | (?P<name>\w{1,255}\b)
      | (?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<operator>\*\*|//|[<>=!]=|[-+*/%~<>=|:.,()\[\]{}])""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_ESCAPES = dict(zip("ntrbfv'\"\\", "\n\t\r\b\f\v'\"\\", strict=True))
_OPERANDS = frozenset({"name", "integer", "float", "string", "rparen", "rbracket"})


class _Lexer:
    def __init__(self, source: str) -> None:
        source = _INDENT.sub("", source.removesuffix("\n"))
        self.text = _TRIMMED_NEWLINE.sub("", source)
        self.at = 0
        # Where each line starts in the trimmed text, so that errors name lines of the file.
        self.line_starts: list[int] = []
        trimmed = 0
        for newline in re.finditer("\n", source):
            trimmed += bool(_TRIMMED_NEWLINE.match(source, newline.start()))
            self.line_starts.append(newline.end() - trimmed)

    @property
    def line(self) -> int:
        return bisect.bisect_right(self.line_starts, self.at) + 1

    def skip_space(self) -> None:
        if space := _SPACE.match(self.text, self.at):
            self.at = space.end()

    def tokens(self) -> Iterator[Token]:
        while opening := _OPENING.search(self.text, self.at):
            data = self.text[self.at : opening.start()]
            yield Token(self.line, "data", data.rstrip(WHITESPACE) if opening[2] else data)
            self.at = opening.end()
            if opening[1] == "#":
                self.comment()
            else:
                yield Token(self.line, "variable_begin" if opening[1] == "{" else "block_begin", opening[0])
                yield from self.tag()
        yield Token(self.line, "data", self.text[self.at :])

    def comment(self) -> None:
        end = self.text.find("#}", self.at)
        if end < 0:
            raise DialectError("a comment is never closed", self.line)
        strips = self.text.endswith("-", self.at, end)
        self.at = end + 2
        if strips:
            self.skip_space()

    def tag(self) -> Iterator[Token]:
        previous, braces = "", 0
        while True:
            self.skip_space()
            match = _TOKEN.match(self.text, self.at)
            if not match or match.lastgroup == "nested" or (previous == "rbrace" and _is_sign(match)):
                rest = self.text[self.at : self.at + 20]
                raise DialectError(
                    f"unexpected {excerpt(rest)}" if rest else "a tag is never closed", self.line
                )
            group, word = match.lastgroup, match[0]
            if (word == "}}" and braces > 0) or (_is_sign(match) and previous in _OPERANDS):
                group, word = "operator", word[0]
            elif group == "number" and previous == "dot":
                word = word.partition(".")[0]
            token = self.token(group, word)
            yield token
            self.at += len(word)
            if group == "end":
                if word[0] == "-":
                    self.skip_space()
                return
            previous = token.type
            braces += (word == "{") - (word == "}")

    def token(self, group: str | None, word: str) -> Token:
        if group == "end":
            return Token(self.line, "variable_end" if word.endswith("}}") else "block_end", word)
        if group == "number":
            value = float(word) if "." in word else doubles.as_integer(float(word))
            return Token(self.line, "float" if "." in word else "integer", value)  # type: ignore[arg-type]
        if group == "string":
            return Token(self.line, "string", re.sub(r"\\(.)", self.unescape, word[1:-1], flags=re.DOTALL))
        return Token(self.line, "name" if group == "name" else operators[word], word)

    def unescape(self, escape: re.Match[str]) -> str:
        if escape[1] not in _ESCAPES:
            raise DialectError(f"unknown escape {excerpt(escape[0])}", self.line)
        return _ESCAPES[escape[1]]


def _is_sign(match: re.Match[str]) -> bool:
    return match.lastgroup != "end" and match[0][0] in "+-"


def tokenize(source: str) -> Iterator[Token]:
    if len(source) > MAX_SOURCE:
        raise DialectError(f"longer than {MAX_SOURCE:,} characters", 1)
    for count, token in enumerate(_Lexer(source).tokens()):
        if count >= MAX_TOKENS:
            raise DialectError(f"more than {MAX_TOKENS:,} tokens", token.lineno)
        yield token
