"""Profiles to plan against without a GPU. They are examples, not records of real devices."""

from wgfarm_kernels.profile import DEFAULT_LIMITS, Profile

_LANGUAGE = frozenset(
    {
        "packed_4x8_integer_dot_product",
        "pointer_composite_access",
        "readonly_and_readwrite_storage_textures",
        "subgroup_id",
        "unrestricted_pointer_parameters",
    }
)
_FEATURES = frozenset({"shader-f16", "subgroups", "timestamp-query", "chromium-experimental-subgroup-matrix"})


def _example(
    vendor: str, architecture: str, matrices: list[tuple[str, str, int, int, int]], **limits: int
) -> Profile:
    keys = ("componentType", "resultComponentType", "M", "N", "K")
    workgroups = {"maxComputeInvocationsPerWorkgroup": 1024, "maxComputeWorkgroupSizeX": 1024}
    info = {
        "vendor": vendor,
        "architecture": architecture,
        "isFallbackAdapter": False,
        "subgroupMinSize": 32,
        "subgroupMaxSize": 32,
        "subgroupMatrixConfigs": [dict(zip(keys, matrix, strict=True)) for matrix in matrices],
    }
    return Profile(_FEATURES, {**DEFAULT_LIMITS, **workgroups, **limits}, info, _LANGUAGE)


EXAMPLE_PROFILES: dict[str, Profile] = {
    "example-defaults": Profile(),
    "example-apple": _example(
        "apple",
        "metal-3",
        [("f32", "f32", 8, 8, 8), ("f16", "f16", 8, 8, 8)],
        maxBufferSize=(4 << 30) - 4,
        maxStorageBufferBindingSize=(4 << 30) - 4,
        maxStorageBuffersPerShaderStage=10,
        maxComputeWorkgroupStorageSize=32 << 10,
    ),
    "example-nvidia": _example(
        "nvidia",
        "ampere",
        [
            *[("f16", result, 16, n, k) for result in ("f16", "f32") for n, k in ((16, 16), (8, 16), (8, 8))],
            *[(part, result, 16, n, 32) for part, result in (("i8", "i32"), ("u8", "u32")) for n in (16, 8)],
        ],
        maxBufferSize=(4 << 30) - 4,
        maxStorageBufferBindingSize=(2 << 30) - 4,
        maxStorageBuffersPerShaderStage=16,
        maxComputeWorkgroupStorageSize=48 << 10,
    ),
}
