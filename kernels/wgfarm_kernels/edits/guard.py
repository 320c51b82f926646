"""Where an edit holds: on which devices, and for which shapes."""

import re
from dataclasses import dataclass
from typing import Self

from wgfarm_kernels.edits.expressions import literal
from wgfarm_kernels.profile import Profile

_SOFTWARE_ARCHITECTURES = ("software", "swiftshader", "warp")


@dataclass(frozen=True)
class Devices:
    """One vendor's hardware, or its software adapters. An empty `architecture` stands for all."""

    vendor: str
    architecture: str = ""
    software: bool = False

    @classmethod
    def of(cls, profile: Profile) -> Self:
        """The narrowest class that a manifest can put this profile in."""
        info = profile.adapter_info
        software = bool(info["isFallbackAdapter"]) or info["architecture"] in _SOFTWARE_ARCHITECTURES
        return cls(info["vendor"], info["architecture"], software)

    def admits(self, profile: Profile) -> bool:
        own = self.of(profile)
        same_kind = (own.vendor, own.software) == (self.vendor, self.software)
        return same_kind and self.architecture in ("", own.architecture)

    @property
    def expression(self) -> str:
        """`admits`, in the manifest's language."""
        info = "device.adapterInfo"
        names = ", ".join(map(literal, _SOFTWARE_ARCHITECTURES))
        software = f"({info}.isFallbackAdapter or {info}.architecture in [{names}])"
        terms = [f"{info}.vendor == {literal(self.vendor)}"]
        if self.architecture:
            terms.append(f"{info}.architecture == {literal(self.architecture)}")
        return " and ".join([*terms, software if self.software else f"not {software}"])

    @property
    def words(self) -> list[str]:
        """What to build a name from."""
        return re.findall(r"[A-Za-z0-9]+", str(self))

    def __str__(self) -> str:
        kind = "software" if self.software and self.architecture != "software" else ""
        return " ".join(part for part in (self.vendor, self.architecture, kind) if part)


@dataclass(frozen=True)
class Guard:
    """All of these hold. With no `devices` it is every device; `shapes` are `when` clauses."""

    devices: Devices | None = None
    shapes: tuple[str, ...] = ()

    def __str__(self) -> str:
        """The end of a sentence, with its leading space."""
        on = f" on {self.devices}" if self.devices else ""
        return on + (f" when {' and '.join(self.shapes)}" if self.shapes else "")
