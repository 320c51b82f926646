"""All that a manifest can ask about a device, and the poorer views that a stock browser gives of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from wgfarm_kernels.hashing import content_hash

# The features that the official runtime asks for wherever the adapter offers them.
FEATURES = (
    "shader-f16",
    "subgroups",
    "subgroup-size-control",
    "chromium-experimental-subgroup-matrix",
    "timestamp-query",
    "texture-formats-tier1",
    "texture-formats-tier2",
)

# The limits that it raises to the adapter's maximum. All others keep WebGPU's defaults.
RAISED_LIMITS = (
    "maxBufferSize",
    "maxStorageBufferBindingSize",
    "maxStorageBuffersPerShaderStage",
    "maxComputeWorkgroupStorageSize",
    "maxComputeInvocationsPerWorkgroup",
    "maxComputeWorkgroupSizeX",
)

DEFAULT_LIMITS: Mapping[str, int] = {
    "maxBindGroups": 4,
    "maxBindingsPerBindGroup": 1000,
    "maxBufferSize": 256 << 20,
    "maxComputeInvocationsPerWorkgroup": 256,
    "maxComputeWorkgroupSizeX": 256,
    "maxComputeWorkgroupSizeY": 256,
    "maxComputeWorkgroupSizeZ": 64,
    "maxComputeWorkgroupStorageSize": 16 << 10,
    "maxComputeWorkgroupsPerDimension": 65535,
    "maxDynamicStorageBuffersPerPipelineLayout": 4,
    "maxDynamicUniformBuffersPerPipelineLayout": 8,
    "maxStorageBufferBindingSize": 128 << 20,
    "maxStorageBuffersPerShaderStage": 8,
    "maxUniformBufferBindingSize": 64 << 10,
    "maxUniformBuffersPerShaderStage": 12,
    "minStorageBufferOffsetAlignment": 256,
    "minUniformBufferOffsetAlignment": 256,
}

# Limits that no compute pass depends on, but that a manifest may read. The runtime fills in these values.
OTHER_LIMITS: Mapping[str, int] = {
    "maxBindGroupsPlusVertexBuffers": 24,
    "maxColorAttachmentBytesPerSample": 32,
    "maxColorAttachments": 8,
    "maxImmediateSize": 0,
    "maxInterStageShaderVariables": 16,
    "maxSampledTexturesPerShaderStage": 16,
    "maxSamplersPerShaderStage": 16,
    "maxStorageTexturesPerShaderStage": 4,
    "maxTextureArrayLayers": 256,
    "maxTextureDimension1D": 8192,
    "maxTextureDimension2D": 8192,
    "maxTextureDimension3D": 2048,
    "maxVertexAttributes": 16,
    "maxVertexBufferArrayStride": 2048,
    "maxVertexBuffers": 8,
}

LIMIT_NAMES = (
    *DEFAULT_LIMITS,
    *OTHER_LIMITS,
    "maxStorageBuffersInFragmentStage",
    "maxStorageBuffersInVertexStage",
    "maxStorageTexturesInFragmentStage",
    "maxStorageTexturesInVertexStage",
)


@dataclass(frozen=True)
class Profile:
    """Names are the browser's. `adapter_info` lacks what the runtime does not report.

    It always has `vendor`, `architecture` and `isFallbackAdapter`, and may have `subgroupMinSize`,
    `subgroupMaxSize` and `subgroupMatrixConfigs`.
    """

    features: frozenset[str] = frozenset()
    limits: Mapping[str, int] = field(default_factory=lambda: dict(DEFAULT_LIMITS))
    adapter_info: Mapping[str, Any] = field(
        default_factory=lambda: {"vendor": "", "architecture": "", "isFallbackAdapter": False}
    )
    wgsl_features: frozenset[str] = frozenset()

    def __hash__(self) -> int:
        return hash(self.key)

    @cached_property
    def key(self) -> str:
        return content_hash(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {
            "features": sorted(self.features),
            "limits": dict(self.limits),
            "adapterInfo": dict(self.adapter_info),
            "wgslLanguageFeatures": sorted(self.wgsl_features),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            frozenset(data["features"]),
            data["limits"],
            data["adapterInfo"],
            frozenset(data["wgslLanguageFeatures"]),
        )

    @cached_property
    def masks(self) -> "dict[str, Profile]":
        """`stable` (no experimental features) and `baseline` (WebGPU's defaults), where they differ."""
        stable = replace(
            self,
            features=frozenset(f for f in self.features if not f.startswith("chromium-")),
            adapter_info={k: v for k, v in self.adapter_info.items() if k != "subgroupMatrixConfigs"},
            wgsl_features=frozenset(f for f in self.wgsl_features if not f.startswith("chromium_")),
        )
        baseline = Profile(
            limits={name: min(v, self.limits.get(name, v)) for name, v in DEFAULT_LIMITS.items()},
            adapter_info=stable.adapter_info,
        )
        views = {"stable": (stable, self), "baseline": (baseline, stable)}
        return {name: view for name, (view, richer) in views.items() if view != richer}
