"""The stored devices as a manifest sees them, and how much say each has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wgfarm.evidence import Evidence
from wgfarm.recommend.options import Options
from wgfarm_agents.protocol import Device
from wgfarm_kernels.cases import Case
from wgfarm_kernels.edits import Devices
from wgfarm_kernels.profile import Profile

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# The rows of a scope are those that a guard admits; None stands for no guard.
Scope = Devices | None


@dataclass(frozen=True)
class View:
    """A device under its own profile (the mask is empty) or under one of its masks."""

    device: Device
    mask: str
    profile: Profile

    @property
    def name(self) -> str:
        return self.device.name + (f" [{self.mask}]" if self.mask else "")


class Fleet:
    """Arrays here and in the rest of the package have a row for each view and a column for each case."""

    def __init__(self, evidence: Evidence, cases: Sequence[Case], options: Options) -> None:
        self.options = options
        self.views = [
            View(device, mask, profile)
            for device in evidence.devices
            for mask, profile in {"": device.profile, **device.profile.masks}.items()
        ]
        timed = {
            key for (key, _), outcomes in evidence.outcomes.items() if any(o.time for o in outcomes.values())
        }
        self._timed = [device for device in evidence.devices if device.key in timed]
        self.unpinned = np.array([not case.tunables for case in cases], dtype=bool)
        presets = [options.preset_weights.get(c.preset or "", 1.0) * (c.kind == "bench") for c in cases]
        self.case_weights: Floats = np.array(presets, dtype=float) * self.unpinned
        self.own = np.array([not view.mask for view in self.views], dtype=bool)
        self.software: Flags = np.array([view.device.software for view in self.views], dtype=bool)
        self.followers = np.array([bool(self.leader(view.device)) for view in self.views], dtype=bool)
        self.device_weights = np.array([options.device_weight(view.device.name) for view in self.views])
        self.weights: Floats = np.outer(self.device_weights * self._shares(), self.case_weights)

    def _shares(self) -> list[float]:
        """A stock browser shows the `stable` mask, so that has half a device's say. `baseline` has none."""
        return [
            0.0 if view.mask == "baseline" else 0.5 if "stable" in view.device.profile.masks else 1.0
            for view in self.views
        ]

    def leader(self, device: Device) -> Device | None:
        """The Dawn device whose answer this one must share, because any guard for it admits both."""
        if device.runtime == "dawn":
            return None
        kind = Devices.of(device.profile)
        return next((d for d in self._timed if d.runtime == "dawn" and kind.admits(d.profile)), None)

    def rows(self, scope: Scope) -> Flags:
        return np.array([scope is None or scope.admits(view.profile) for view in self.views], dtype=bool)

    def voters(self, scope: Scope) -> Flags:
        """The views whose results may drive an edit in this scope. Software speaks only for software."""
        if scope is None:
            alone = self.options.portable and all(device.software for device in self._timed)
            return np.ones_like(self.software) if alone else ~self.software
        return self.rows(scope) & (self.software if scope.software else ~self.software)

    def hardware_vendors(self) -> list[Devices]:
        vendors = {Devices.of(device.profile).vendor for device in self._timed if not device.software}
        return [Devices(vendor) for vendor in sorted(vendors - {""})]

    def scopes(self) -> list[Scope]:
        """Those that an edit may have, widest first. Hardware that names no vendor cannot be guarded."""
        if self.options.portable:
            return [None]
        kinds = {Devices.of(view.profile) for view in self.views}
        named = sorted((kind for kind in kinds if kind.vendor or kind.software), key=str)
        vendors = [Devices(kind.vendor, software=kind.software) for kind in named]
        architectures = [k for k, v in zip(named, vendors, strict=True) if vendors.count(v) > 1]
        everyone = [None] if len(self.hardware_vendors()) > 1 else []
        return list(dict.fromkeys([*everyone, *vendors, *architectures]))
