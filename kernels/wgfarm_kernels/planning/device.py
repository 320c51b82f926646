"""A profile as expressions see it, and whether it meets a variant's `requires`."""

from collections.abc import Mapping
from typing import Any

from wgfarm_kernels.planning.formula import View
from wgfarm_kernels.profile import DEFAULT_LIMITS, OTHER_LIMITS, Profile
from wgfarm_kernels.schema import Requires

FOLD_WIDTH = 65535

# What the official runtime assumes for a limit that a device does not report.
ASSUMED_LIMITS = {**DEFAULT_LIMITS, **OTHER_LIMITS, "maxStorageBuffersPerShaderStage": 10}

_CONFIG_KEYS = ("componentType", "resultComponentType", "M", "N", "K")
_COMPONENTS = ("f32", "f16", "u32", "i32", "u8", "i8")


def device_view(profile: Profile) -> View:
    limits = ASSUMED_LIMITS | dict(sorted(profile.limits.items()))
    limits["maxComputeWorkgroupsPerDimension"] = min(limits["maxComputeWorkgroupsPerDimension"], FOLD_WIDTH)
    # Sets are filled in sorted order so that equal ones print alike.
    return View(
        {
            "features": frozenset(sorted(profile.features)),
            "wgslLanguageFeatures": frozenset(sorted(profile.wgsl_features)),
            "limits": limits,
            "adapterInfo": _adapter_info(profile.adapter_info),
        }
    )


def _adapter_info(info: Mapping[str, Any]) -> dict[str, Any]:
    seen = {key: str(info.get(key, "")).lower() for key in ("vendor", "architecture")}
    sizes = {key: info[key] for key in ("subgroupMinSize", "subgroupMaxSize") if key in info}
    result: dict[str, Any] = seen | sizes | {"isFallbackAdapter": info.get("isFallbackAdapter") is True}
    if "subgroupMatrixConfigs" in info:
        configs = [{key: config.get(key) for key in _CONFIG_KEYS} for config in info["subgroupMatrixConfigs"]]
        result["subgroupMatrixConfigs"] = sorted(filter(_is_usable, configs), key=_config_name)
    return result


def _is_usable(config: Mapping[str, Any]) -> bool:
    first, second, *sizes = config.values()
    return first in _COMPONENTS and second in _COMPONENTS and all(type(n) is int and n > 0 for n in sizes)


def _config_name(config: Mapping[str, Any]) -> str:
    return "{}-{}-{}x{}x{}".format(*(config.get(key, "*") for key in _CONFIG_KEYS))


def unmet(requires: Requires, device: Mapping[str, Any]) -> str | None:
    """The first requirement that the device lacks."""
    for feature in requires.features:
        if feature not in device["features"]:
            return f"requires the feature {feature}"
    for name, least in requires.limits.items():
        have = device["limits"].get(name)
        if have is None or have < least:
            return f"requires {name} of {least}, and the device has {'none' if have is None else have}"
    info = device["adapterInfo"]
    if info.get("subgroupMinSize", 0) < (requires.subgroup_min_size or 0):
        have = info.get("subgroupMinSize", "none")
        return f"requires subgroupMinSize of {requires.subgroup_min_size}, and the adapter reports {have}"
    if requires.subgroup_matrix_configs and "subgroupMatrixConfigs" in info:
        patterns = [p.model_dump(by_alias=True, exclude_none=True) for p in requires.subgroup_matrix_configs]
        if not any(p.items() <= config.items() for p in patterns for config in info["subgroupMatrixConfigs"]):
            return f"requires a subgroup matrix of {' or '.join(map(_config_name, patterns))}"
    return None
