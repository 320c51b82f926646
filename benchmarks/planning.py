"""How long the planner takes on large published manifests.

    WGFARM_CORPUS=FOLDER python -m benchmarks.planning

Each row runs in a new process, so every cache is cold, and counts processor time. The first two rows go from
the files' bytes to the last plan's hash. The corpus has no templates: each shader is a stand-in that prints
its declarations and the derives of its passes, so real templates add their own rendering time.
"""

import json
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

from tests.kernels.packages import stand_in_templates, tensor
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner

REPEATS = 3
EDITS = 100
NVIDIA = EXAMPLE_PROFILES["example-nvidia"]


def files(op):
    folder = Path(os.environ["WGFARM_CORPUS"], op, "build", "webgpu")
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    return found | stand_in_templates(found["manifest.json"])


def plan_all(package_files):
    start = time.process_time()
    package = Package.from_files(package_files, "corpus")
    planner = Planner(package)
    candidates = [candidate for case in package.cases for candidate in planner.candidates(case, NVIDIA)]
    plans = {candidate.plan.hash for candidate in candidates if candidate.plan}
    assert all(candidate.plan or candidate.over_limit for candidate in candidates)
    return time.process_time() - start, f"{len(candidates)} candidates, {len(plans)} plans"


def convolution():
    """QLinearConv, 3x3 on 56x56x64, 36 tunable points"""
    inputs = {"x": tensor(1, 56, 56, 64, dtype="uint8"), "w": tensor(64, 64, 3, 3, dtype="int8")}
    for name, dtype in (("x", "uint8"), ("w", "int8"), ("y", "uint8")):
        inputs |= {f"{name}_scale": tensor(), f"{name}_zero_point": tensor(dtype=dtype)}
    case = {
        "name": "3x3",
        "attrs": {"channels_last": 1, "kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
        "inputs": inputs,
        "outputs": {"y": tensor(1, 56, 56, 64, dtype="uint8")},
    }
    space = {"NHWC_IM2COL_WORDS": [1, 2, 4, 8], "NHWC_OW_TILE": [2, 4, 8], "WORKGROUP_SIZE": [64, 128, 256]}
    bench = json.dumps({"tunableSpace": space, "cases": [case]}).encode()
    return plan_all(files("com.microsoft.QLinearConv") | {"bench.json": bench})


def gemm():
    """GemmFastGelu, all 247 bench cases"""
    return plan_all(files("com.microsoft.GemmFastGelu"))


def edited_manifests():
    """GemmFastGelu, 100 edited manifests, selected on 20 devices and their masks"""
    package = Package.from_files(files("com.microsoft.GemmFastGelu"), "corpus")
    examples = list(EXAMPLE_PROFILES.values())[1:]
    devices = [
        replace(base, limits={**base.limits, "maxBufferSize": (1 + n // 2 % 2) << 30, "maxBindGroups": 4 + n})
        for n, base in enumerate(examples * 10)
    ]
    profiles = [view for device in devices for view in (device, *device.masks.values())]
    start, selections = time.process_time(), 0
    for number in range(EDITS):
        manifest = json.loads(package.files["manifest.json"])
        variant = manifest["variants"][number % len(manifest["variants"])]
        tunable = list(manifest["tunables"].values())[number % len(manifest["tunables"])]
        if number % 3 == 0:
            variant["demoteWhen"] = [f"numel(shapes.Y) > {1000 * number}"]
        elif number % 3 == 1:
            variant["when"] = [*variant.get("when", []), f'device.adapterInfo.vendor != "vendor{number}"']
        else:
            tunable["default"] *= 2 ** (1 + number % 2)
        planner = Planner(package.with_manifest(json.dumps(manifest).encode()))
        for profile in {planner.profile_class(profile): profile for profile in profiles}.values():
            selections += len([planner.select(case, profile) for case in package.cases])
    return time.process_time() - start, f"{selections:,} selections for {len(profiles)} profiles"


def main():
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for row in (convolution, gemm, edited_manifests):
            runs = [pool.submit(row).result() for _ in range(REPEATS)]
            print(f"{row.__doc__}: {statistics.median(seconds for seconds, _ in runs):.2f} s ({runs[0][1]})")


if __name__ == "__main__":
    main()
