"""A manifest's JSON while it is being edited."""

import copy
import itertools
import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any

from wgfarm_kernels.dialect import DialectError, compile_expression
from wgfarm_kernels.edits import expressions
from wgfarm_kernels.edits.guard import Devices, Guard
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.families import expand_variants

Json = dict[str, Any]
Value = int | float | str | bool

_COPY_NOTE = "Tuned copy of "
_KEY_ORDER = (
    *("id", "$comment", "priority", "when", "demoteWhen", "supersededBy", "requires"),
    *("tunables", "derive", "bindings", "intermediates", "passes", "variants"),
)


def refusal(place: str, cause: str) -> PackageError:
    return PackageError("manifest.json", place, cause)


def unused(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(option for option in itertools.chain([name], numbered) if option not in taken)


def put(holder: Json, key: str, value: Any) -> None:
    """Set a key where a manifest usually has it. An empty list or object, which may not load, deletes it."""
    if value in ([], {}):
        holder.pop(key, None)
    elif key in holder:
        holder[key] = value
    else:
        entries = list(holder.items())
        later = _KEY_ORDER[_KEY_ORDER.index(key) + 1 :]
        place = next((i for i, (name, _) in enumerate(entries) if name in later), len(entries))
        entries.insert(place, (key, value))
        holder.clear()
        holder.update(entries)


def declared(holder: Json) -> dict[str, Value]:
    """The tunables that a manifest or a variant sets."""
    entries = holder.get("tunables", {})
    return {name: entry["default"] for name, entry in entries.items() if name != "$comment"}


def derives(holder: Json) -> Json:
    return {name: value for name, value in holder.get("derive", {}).items() if name != "$comment"}


def copied_from(variant: Json) -> str:
    """The id of the variant that an edit made this one from; empty for one that its author wrote."""
    note: str = variant.get("$comment", "")
    return note.removeprefix(_COPY_NOTE) if note.startswith(_COPY_NOTE) else ""


@lru_cache(maxsize=256)
def _words(template: bytes) -> frozenset[str]:
    return frozenset(word.decode() for word in re.findall(rb"\w+", template))


class Draft:
    def __init__(self, manifest: Json, files: Mapping[str, bytes]) -> None:
        self.json = manifest
        self._files = files

    @property
    def variants(self) -> dict[str, Json]:
        """By id, in file order. Families are written out, as an edit concerns single members."""
        entries = self.json["variants"]
        if any("variants" in entry for entry in entries):
            entries[:] = [variant for _, variant in expand_variants(entries, "manifest.json")]
        return {variant.get("id", f"variant_{index}"): variant for index, variant in enumerate(entries)}

    def variant(self, name: str) -> Json:
        if name not in self.variants:
            raise refusal("variants", f"there is no variant {name!r} to edit")
        return self.variants[name]

    def insert_copy(self, source: str, suffix: str) -> Json:
        """A copy just ahead of `source`. Later variants with no id keep the one that their place gave."""
        variants, original = self.variants, self.variant(source)
        place = next(i for i, v in enumerate(self.json["variants"]) if v is original)
        for name in list(variants)[list(variants).index(source) :]:
            put(variants[name], "id", name)
        made = copy.deepcopy(original)
        made["id"] = unused(f"{source}_{suffix}", variants)
        put(made, "$comment", _COPY_NOTE + source)
        self.json["variants"].insert(place, made)
        return made

    def drop_void_supersessions(self) -> None:
        """The loader refuses a `supersededBy` that names a variant which does not outrank its holder."""
        variants = self.variants
        rank = {name: (v.get("priority", 0), -index) for index, (name, v) in enumerate(variants.items())}
        for name, variant in variants.items():
            kept = [s for s in variant.get("supersededBy", ()) if rank[s] > rank[name]]
            put(variant, "supersededBy", kept)

    def template_words(self, variant: Json) -> set[str]:
        """Every word of the templates that the variant may render."""
        names = set(expressions.strings(variant["passes"])) & self._files.keys()
        if any(b"include" in self._files[name] for name in names):
            names = {name for name in self._files if not name.endswith(".json")}
        return {word for name in names for word in _words(self._files[name])}

    def device_test(self, devices: Devices) -> str:
        """The name of a derive that is true on these devices. It is added, first, if it is not there."""
        known = derives(self.json)
        for name, value in known.items():
            if value == devices.expression:
                return name
        name = unused("tunedFor" + "".join(word.capitalize() for word in devices.words), known)
        put(self.json, "derive", {name: devices.expression} | self.json.get("derive", {}))
        return name

    def clauses(self, guard: Guard) -> list[str]:
        for clause in guard.shapes:
            try:
                compile_expression(clause)
            except DialectError as error:
                raise refusal("variants", f"the guard {clause!r} is faulty: {error}") from None
        return [*([self.device_test(guard.devices)] if guard.devices else []), *guard.shapes]

    def condition(self, guard: Guard) -> str:
        """The guard as one expression."""
        loose = re.compile(r"\b(or|if)\b")
        return " and ".join(f"({c})" if loose.search(c) else c for c in self.clauses(guard)) or "true"
