"""The kinds of edit. Each is a frozen value that knows how to change a draft."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from wgfarm_kernels.edits import expressions
from wgfarm_kernels.edits.draft import Draft, Value, declared, derives, put, refusal
from wgfarm_kernels.edits.expressions import literal, tunable
from wgfarm_kernels.edits.guard import Devices, Guard
from wgfarm_kernels.edits.retune import retune
from wgfarm_kernels.hashing import content_hash


@dataclass(frozen=True, eq=False)
class Edit(ABC):
    @abstractmethod
    def apply(self, draft: Draft) -> None: ...

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def reach(self) -> Guard:
        """Outside of this, the edit changes nothing."""
        guard: Guard = getattr(self, "guard", Guard())
        return guard

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}

    @property
    def id(self) -> str:
        """The same for the same change, in any run."""
        return self._hash[:8]

    @cached_property
    def _hash(self) -> str:
        return content_hash(self.to_json())

    def __hash__(self) -> int:
        return hash(self._hash)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edit) and self._hash == other._hash


def _listed(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _check_finite(place: str, *values: Value) -> None:
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise refusal(place, "a number must be finite")


@dataclass(frozen=True, eq=False)
class SetDefaults(Edit):
    """New defaults in the manifest, which variants that override them do not see, or in one variant."""

    tunables: Mapping[str, Value]
    variant: str = ""

    @property
    def title(self) -> str:
        return f"Set {_listed(self.tunables)}" + (f" in {self.variant}" if self.variant else "")

    def apply(self, draft: Draft) -> None:
        _check_finite("tunables", *self.tunables.values())
        if self.variant:
            retune(draft, draft.variant(self.variant), self.tunables)
            return
        for name, value in self.tunables.items():
            if name not in declared(draft.json):
                raise refusal("tunables", f"the manifest has no tunable {name!r}; name the variant that has")
            draft.json["tunables"][name]["default"] = value


@dataclass(frozen=True, eq=False)
class SetThreshold(Edit):
    """Another default for some devices, in the manifest's expressions. Templates do not see it.

    A value other than the default, from a case or a sweep, still wins.
    """

    tunable: str
    value: Value
    devices: Devices

    @property
    def reach(self) -> Guard:
        return Guard(self.devices)

    @property
    def title(self) -> str:
        return f"Set {self.tunable}={self.value}{self.reach}"

    def apply(self, draft: Draft) -> None:
        _check_finite("tunables", self.value)
        manifest, old, name = draft.json, tunable(self.tunable), f"tuned_{self.tunable}"
        if self.tunable not in declared(manifest):
            raise refusal("tunables", f"the manifest has no tunable {self.tunable!r}")
        otherwise = derives(manifest).get(name, old)
        self._redirect(draft, {old: name})
        test = draft.device_test(self.devices)
        untouched = f"{old} == {literal(declared(manifest)[self.tunable])}"
        choice = f"{literal(self.value)} if {test} and {untouched} else {otherwise}"
        first = [test] if name in manifest["derive"] else [test, name]
        manifest["derive"] = dict.fromkeys(first) | manifest["derive"] | {name: choice}

    def _redirect(self, draft: Draft, names: Mapping[str, str]) -> None:
        places = [(draft.json, key) for key in ("derive", "when")]
        for variant in draft.variants.values():
            places += [(variant, "when"), (variant, "demoteWhen")]
            if self.tunable not in declared(variant):
                places += [(variant, key) for key in ("derive", "intermediates", "passes")]
        for holder, key in places:
            if key in holder:
                holder[key] = expressions.substitute(holder[key], names.get)


@dataclass(frozen=True, eq=False)
class SetPriority(Edit):
    variant: str
    priority: int | float

    @property
    def title(self) -> str:
        return f"Give {self.variant} priority {self.priority}"

    def apply(self, draft: Draft) -> None:
        _check_finite("priority", self.priority)
        put(draft.variant(self.variant), "priority", self.priority)
        draft.drop_void_supersessions()


@dataclass(frozen=True, eq=False)
class Demote(Edit):
    """The variant is taken only where no undemoted one is eligible."""

    variant: str
    guard: Guard = field(default_factory=Guard)

    @property
    def title(self) -> str:
        return f"Demote {self.variant}{self.guard}"

    def apply(self, draft: Draft) -> None:
        variant = draft.variant(self.variant)
        put(variant, "demoteWhen", [*variant.get("demoteWhen", ()), draft.condition(self.guard)])


@dataclass(frozen=True, eq=False)
class Undemote(Edit):
    """Narrow the variant's demotions so that they spare the guard's cases. With no guard, remove them."""

    variant: str
    guard: Guard = field(default_factory=Guard)

    @property
    def title(self) -> str:
        return f"Stop demoting {self.variant}{self.guard}"

    def apply(self, draft: Draft) -> None:
        variant = draft.variant(self.variant)
        clauses = variant.get("demoteWhen", ()) if self.guard != Guard() else ()
        spared = expressions.operand(draft.condition(self.guard)) if clauses else ""
        put(variant, "demoteWhen", [f"not {spared} and {expressions.operand(c)}" for c in clauses])


@dataclass(frozen=True, eq=False)
class Exclude(Edit):
    """Keep a variant off the devices on which it fails."""

    variant: str
    devices: Devices

    @property
    def reach(self) -> Guard:
        return Guard(self.devices)

    @property
    def title(self) -> str:
        return f"Never use {self.variant}{self.reach}"

    def apply(self, draft: Draft) -> None:
        variant = draft.variant(self.variant)
        put(variant, "when", [f"not {draft.device_test(self.devices)}", *variant.get("when", ())])


@dataclass(frozen=True, eq=False)
class Copy(Edit):
    """A guarded copy of a variant, with tunable values of its own, just ahead of the variant in the file.

    With no `priority` it takes over only where the variant would have been selected. Unless `demotable`, it
    drops the variant's demotions. `limits` are device limits that it requires.
    """

    variant: str
    tunables: Mapping[str, Value] = field(default_factory=dict)
    guard: Guard = field(default_factory=Guard)
    priority: int | float | None = None
    demotable: bool = True
    limits: Mapping[str, int] = field(default_factory=dict)

    @property
    def title(self) -> str:
        verb = "Run" if self.priority is None else "Prefer"
        values = f" with {_listed(self.tunables)}" if self.tunables else ""
        return f"{verb} {self.variant}{values}{self.guard}"

    def apply(self, draft: Draft) -> None:
        _check_finite("variants", self.priority or 0, *self.tunables.values())
        words = self.guard.devices.words if self.guard.devices else []
        made = draft.insert_copy(self.variant, "_".join(words) or "tuned")
        if self.priority is not None:
            put(made, "priority", self.priority)
            draft.drop_void_supersessions()
        if not self.demotable:
            put(made, "demoteWhen", [])
        retune(draft, made, self.tunables)
        put(made, "when", [*draft.clauses(self.guard), *made.get("when", ())])
        if self.limits:
            requires = made.get("requires", {})
            limits = requires.get("limits", {})
            raised = {name: max(value, limits.get(name, 0)) for name, value in self.limits.items()}
            put(made, "requires", requires | {"limits": limits | raised})
