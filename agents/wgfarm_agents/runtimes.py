"""The two WebGPU runtimes behind one face.

No other module knows how `wgpu` and `wgpudawn` differ, or calls their private parts. Both loaders read
their environment once, so a process opens one runtime, on one adapter at a time.
"""

import importlib
import platform
import re
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from wgfarm_agents.protocol import Device, Runtime
from wgfarm_kernels.planning.wgsl import without_extension
from wgfarm_kernels.profile import DEFAULT_LIMITS, FEATURES, RAISED_LIMITS, Profile

_BACKEND = {"darwin": "Metal", "win32": "DX12"}.get(sys.platform, "Vulkan")
_VENDORS = {
    0x1002: "amd",
    0x1010: "img-tec",
    0x106B: "apple",
    0x10DE: "nvidia",
    0x13B5: "arm",
    0x1414: "microsoft",
    0x144D: "samsung",
    0x14E4: "broadcom",
    0x1AE0: "google",
    0x5143: "qualcomm",
    0x8086: "intel",
    0x10005: "mesa",
}
_OVER_LIMIT = re.compile(
    r"exceeds? the maximum allowed|larger than the maximum allowed|per-dimension limit"
    r"|exceeds the maximum per-stage limit|Too many bindings"
)
_LOST = re.compile(r"^\s*(\[Device.*\] is lost|Parent device is lost)", re.MULTILINE)


class GpuError(Exception):
    """The runtime refused a call. The text is its own."""


class OverLimitError(GpuError):
    """A call needs more than the device's limits or memory."""


class DeviceLostError(Exception):
    """The device can do nothing more."""


class Dispatch(NamedTuple):
    pipeline: Any
    bind_group: Any
    workgroups: tuple[int, int, int]


@dataclass(frozen=True)
class Adapter:
    """`uuid` names the physical GPU, where the runtime knows it."""

    handle: Any
    uuid: str = ""


class Backend:
    """What both packages do alike."""

    name: Runtime
    toggles: tuple[str, ...] = ()

    def __init__(self, package: str, backend: str) -> None:
        self._version = importlib.import_module(package).__version__
        self._backend = importlib.import_module(f"{package}.backends.{backend}")
        self._api = importlib.import_module(f"{package}.backends.{backend}._api")
        self._extras = importlib.import_module(f"{package}.backends.{backend}.extras")
        self._lib, self._ffi = self._api.lib, self._api.ffi
        self._local = threading.local()
        self._lost = ""
        # wgpudawn raises an error in whichever thread calls next, and both only log a lost device.
        self._api.error_handler.handle_error = self._note_error
        self._api.error_handler.log_error = self._note_loss

    def adapters(self) -> list[Adapter]:
        return [Adapter(handle) for handle in self._backend.gpu.enumerate_adapters_sync()]

    def open(self, adapter: Adapter) -> Any:
        """The device that the official runtime would request."""
        offered = adapter.handle.limits
        limits = {}
        for name, default in DEFAULT_LIMITS.items():
            best = offered[_kebab(name)]
            weaker = max if name.startswith("min") else min
            limits[_kebab(name)] = best if name in RAISED_LIMITS else weaker(default, best)
        features = [name for name in self._features() if name in adapter.handle.features]
        return adapter.handle.request_device_sync(required_features=features, required_limits=limits)

    def describe(self, adapter: Adapter, device: Any) -> Device:
        info = adapter.handle.info
        software = info["adapter_type"] == "CPU"
        profile = Profile(
            frozenset(f for f in FEATURES if self._native_feature(f) in device.features),
            {name: device.limits[_kebab(name)] for name in DEFAULT_LIMITS},
            self._adapter_info(adapter.handle) | {"isFallbackAdapter": software},
            self._wgsl_features(device),
        )
        return Device(
            adapter=info["device"],
            runtime=self.name,
            backend=info["backend_type"],
            # Metal's driver is part of the system.
            driver=info["description"] or f"{info['vendor']} {platform.mac_ver()[0]}".strip(),
            runtime_version=f"{self._version} ({self._backend.__version__})",
            toggles=self.toggles,
            software=software,
            profile=profile,
        )

    def check(self) -> None:
        """Raises the first error of this thread's calls since its last check."""
        kind, message = self._local.__dict__.pop("error", ("", ""))
        if self._lost or _LOST.search(message):
            raise DeviceLostError(self._lost or "The device was lost")
        if kind:
            over = kind == "OutOfMemory" or _OVER_LIMIT.search(message)
            raise (OverLimitError if over else GpuError)(message.strip())

    def record(self, compute_pass: Any, dispatches: Sequence[Dispatch], times: int) -> None:
        """Encodes straight through the C API, which takes a fraction of the wrappers' time."""
        lib, null, raw = self._lib, self._ffi.NULL, compute_pass._internal
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        outer, inner = (1, times) if len(dispatches) == 1 else (times, 1)
        for _ in range(outer):
            for pipeline, bind_group, (x, y, z) in dispatches:
                lib.wgpuComputePassEncoderSetPipeline(raw, pipeline._internal)
                lib.wgpuComputePassEncoderSetBindGroup(raw, 0, bind_group._internal, 0, null)
                for _ in range(inner):
                    dispatch(raw, x, y, z)

    def map_for_reading(self, buffer: Any) -> None:
        """Waits for submitted work. Plain `READ` would add an empty submit."""
        buffer.map_sync("READ_NOSYNC")

    def poll(self, device: Any) -> None:
        """Lets the runtime free what it is done with, and tell of a lost device."""
        device._poll()
        self.check()

    def shader_module(self, device: Any, wgsl: str) -> Any:
        # The wrappers would cut the text at a null character, and take `#version` for GLSL.
        if "\0" in wgsl or wgsl.lstrip().startswith("#"):
            raise GpuError("WGSL cannot hold a null character, or begin with #")
        module = device.create_shader_module(code=self._translate(wgsl))
        self.check()
        return module

    def tick_ns(self, device: Any) -> float:
        return 1.0

    def _translate(self, wgsl: str) -> str:
        """A browser's WGSL as this runtime takes it, with the same line numbers."""
        return wgsl

    def _features(self) -> list[str]:
        return [self._native_feature(name) for name in FEATURES]

    def _native_feature(self, name: str) -> str:
        return name

    def _adapter_info(self, handle: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _wgsl_features(self, device: Any) -> frozenset[str]:
        raise NotImplementedError

    def _known_wgsl_features(self) -> dict[str, int]:
        """The C header's language features, under their WGSL names."""
        prefix = "WGPUWGSLLanguageFeatureName_"
        return {
            re.sub(r"(?<=[a-z0-9])(?=[A-Z]|4x8)", "_", name.removeprefix(prefix)).lower(): getattr(
                self._lib, name
            )
            for name in dir(self._lib)
            if name.startswith(prefix) and not name.endswith("Force32")
        }

    def _note_error(self, kind: str, message: str) -> None:
        self._local.__dict__.setdefault("error", (kind, message))

    def _note_loss(self, message: str) -> None:
        if "device was lost" in message:
            self._lost = self._lost or " ".join(message.split())


class _Wgpu(Backend):
    name = "wgpu"

    def __init__(self) -> None:
        super().__init__("wgpu", "wgpu_native")
        self._extras.set_instance_extras(backends=[_BACKEND])

    def _translate(self, wgsl: str) -> str:
        return without_extension(wgsl, "subgroups")

    def tick_ns(self, device: Any) -> float:
        return float(self._lib.wgpuQueueGetTimestampPeriod(device.queue._internal))

    def _native_feature(self, name: str) -> str:
        return "subgroup" if name == "subgroups" else name

    def _adapter_info(self, handle: Any) -> dict[str, Any]:
        # Metal has no vendor ids. Subgroup sizes are left out: wgpu does not have the true ones.
        maker = handle.info["device"].partition(" ")[0].lower()
        vendor = _VENDORS.get(handle.info["vendor_id"], maker if maker in _VENDORS.values() else "")
        return {"vendor": vendor, "architecture": ""}

    def _wgsl_features(self, device: Any) -> frozenset[str]:
        # Asking the instance aborts the process.
        found = set()
        for name in self._known_wgsl_features():
            try:
                self.shader_module(device, f"requires {name};")
            except GpuError:
                continue
            found.add(name)
        return frozenset(found)


class _Dawn(Backend):
    name = "dawn"
    toggles = ("+allow_unsafe_apis", "+vulkan_enable_f16_on_nvidia", "-timestamp_quantization")

    def __init__(self) -> None:
        super().__init__("wgpudawn", "dawn")
        self._extras.set_instance_extras(
            backends=[_BACKEND],
            enable_toggles=[toggle[1:] for toggle in self.toggles if toggle[0] == "+"],
            disable_toggles=[toggle[1:] for toggle in self.toggles if toggle[0] == "-"],
        )

    def adapters(self) -> list[Adapter]:
        # The public list drops all but one of several identical GPUs.
        found = []
        for handle in self._backend.gpu._enumerate_all_adapters():
            if handle.info["backend_type"] == _BACKEND.replace("DX", "D3D"):
                uuids = self._extras.get_adapter_properties(handle).get("vulkan_uuids", {})
                found.append(Adapter(handle, uuids.get("device_uuid", b"").hex()))
        return found

    def _features(self) -> list[str]:
        # Without it, a Dawn device may be used by one thread only.
        return [*FEATURES, "implicit-device-synchronization"]

    def _adapter_info(self, handle: Any) -> dict[str, Any]:
        raw = self._ffi.new("WGPUAdapterInfo *")
        self._lib.wgpuAdapterGetInfo(handle._internal, raw)
        info: dict[str, Any] = {
            key: self._api.from_c_string_view(getattr(raw, key)).lower() for key in ("vendor", "architecture")
        }
        if raw.subgroupMinSize:
            info |= {"subgroupMinSize": raw.subgroupMinSize, "subgroupMaxSize": raw.subgroupMaxSize}
        self._lib.wgpuAdapterInfoFreeMembers(raw[0])
        configs = self._extras.get_adapter_properties(handle).get("subgroup_matrix_configs")
        if configs is not None:
            info["subgroupMatrixConfigs"] = _matrix_configs(configs)
        return info

    def _wgsl_features(self, device: Any) -> frozenset[str]:
        instance, has = self._api.get_wgpu_instance(), self._lib.wgpuInstanceHasWGSLLanguageFeature
        return frozenset(name for name, code in self._known_wgsl_features().items() if has(instance, code))


def load(runtime: Runtime) -> Backend:
    """Once in a process."""
    return _Dawn() if runtime == "dawn" else _Wgpu()


def _kebab(limit: str) -> str:
    return re.sub(r"(?=[A-Z])", "-", limit).lower()


def _matrix_configs(configs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Cut down, filtered and ordered as the official runtime does."""
    types = {"f32", "f16", "u32", "i32", "u8", "i8"}
    by_text = {
        "{component_type}-{result_component_type}-{m}x{n}x{k}".format(**c): {
            "componentType": c["component_type"],
            "resultComponentType": c["result_component_type"],
            "M": c["m"],
            "N": c["n"],
            "K": c["k"],
        }
        for c in configs
        if {c["component_type"], c["result_component_type"]} <= types
    }
    return [by_text[text] for text in sorted(by_text)]
