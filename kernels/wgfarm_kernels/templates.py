"""A package's templates as text, with their includes written in. Nothing here touches the disk."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.jsonfile import decode

MAX_TEMPLATE_BYTES = 2 << 20
MAX_ALL_TEMPLATES = 16 << 20
MAX_INCLUDE_DEPTH = 32

_INCLUDE = re.compile(r"""\{%\s*include\s+["']([^"']+)["']\s*%\}([ \t]*\n)?""")


def is_template(name: str) -> bool:
    return name.endswith((".wgsl", ".wgsl.jinja"))


class Source(NamedTuple):
    """`files` names the template and all that it includes. If it cannot be read, `problem` says why."""

    text: str
    files: frozenset[str]
    problem: str = ""


class Templates:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = {name: data for name, data in files.items() if is_template(name)}
        self._sources: dict[str, Source] = {}
        self._failed: dict[str, Source] = {}
        self._room = MAX_ALL_TEMPLATES

    def source(self, name: str) -> Source:
        try:
            return self._failed.get(name) or self._expand(name, ())
        except PackageError as error:
            return self._failed.setdefault(name, Source("", frozenset({name}), str(error)))

    def _expand(self, name: str, including: tuple[str, ...]) -> Source:
        if name in self._sources:
            return self._sources[name]
        if name not in self._files:
            cause = "the template is missing" if is_template(name) else "not a .wgsl or .wgsl.jinja file"
            raise PackageError(name, "", cause + (f" (included by {including[-1]})" if including else ""))
        if name in including or len(including) > MAX_INCLUDE_DEPTH:
            chain = " -> ".join((*including, name))
            raise PackageError(
                name, "", f"includes form a circle, or a chain past {MAX_INCLUDE_DEPTH}: {chain}"
            )

        text = decode(self._files[name], name, MAX_TEMPLATE_BYTES).replace("\r\n", "\n")
        parts: list[str] = []
        files, done, size = {name}, 0, len(text)
        for tag in _INCLUDE.finditer(text):
            included = self._expand(_included_name(name, tag[1]), (*including, name))
            files |= included.files
            size += len(included.text)
            if size > MAX_TEMPLATE_BYTES:
                raise PackageError(
                    name, "", f"with its includes it is longer than {MAX_TEMPLATE_BYTES:,} characters"
                )
            before = text[done : tag.start()]
            line_start = done + len(before.rstrip(" \t"))
            alone = tag[2] and (line_start == 0 or text[line_start - 1] == "\n")
            parts += (
                [text[done:line_start], included.text] if alone else [before, included.text, tag[2] or ""]
            )
            done = tag.end()
        if size > self._room:
            raise PackageError(name, "", f"the templates come to more than {MAX_ALL_TEMPLATES:,} characters")
        self._room -= size
        self._sources[name] = Source("".join(parts) + text[done:], frozenset(files))
        return self._sources[name]


def _included_name(name: str, path: str) -> str:
    folder = posixpath.dirname(name) if path.startswith(".") else ""
    target = posixpath.normpath(posixpath.join(folder, path.replace("\\", "/").lstrip("/")))
    if target.split("/")[0] == "..":
        raise PackageError(name, "", f"the include {path} is outside the package")
    return target
