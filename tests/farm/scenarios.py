"""Larger problems for the recommender, shared by its tests and its benchmark."""

import gzip
import json
import math
import re
from typing import NamedTuple

import numpy as np

from tests.farm.synthetic import ROOMY, Lab, device, dice, flat_case, package_from, package_of, template
from wgfarm.recommend import Efficiency, Judge, recommend
from wgfarm_kernels.manifest import parse_manifest

GPUS = {
    "A100": ("nvidia", "ampere"),
    "A4000": ("nvidia", "ampere"),
    "A6000": ("nvidia", "ampere"),
    "MI250X": ("amd", "cdna-2"),
    "W6600": ("amd", "rdna-2"),
    "W7800": ("amd", "rdna-3"),
}


def tuner_tables(folder):
    """A Kernel Tuner table as a package with evidence, and each GPU's times by configuration.

    A single tunable numbers the configurations, since the tables hold only those that meet their constraints.
    """
    caches = {
        gpu: json.loads(gzip.decompress((folder / f"{gpu}.json.gz").read_bytes()))["cache"] for gpu in GPUS
    }
    keys = list(caches["A100"])
    times = {gpu: [cache[key]["time"] for key in keys] for gpu, cache in caches.items()}
    parameters = json.loads((folder / "space.json").read_bytes())["ConfigurationSpace"]["TuningParameters"]
    declared = ",".join(str(parameter["Default"]) for parameter in parameters)
    step = {"shader": "table.wgsl.jinja", "bindings": ["x", "y"], "dispatch": {"x": 1}}
    manifest = {
        "name": "Table",
        "inputs": {"x": {"dtype": "float32"}},
        "outputs": {"y": {"dtype": "float32"}},
        "tunables": {"CONFIGURATION": {"default": keys.index(declared) if declared in keys else 0}},
        "variants": [{"id": "kernel", "passes": [step]}],
    }
    space, text = {"CONFIGURATION": list(range(len(keys)))}, template("tunables.CONFIGURATION")
    package = package_of(manifest, [flat_case(1)], (), space, {"table.wgsl.jinja": text})

    def behaviour(gpu, case, variant, tunables):
        time = times[gpu.adapter][tunables["CONFIGURATION"]]
        return "compile_error" if isinstance(time, str) else time * 1000

    devices = [device(*kind, name=gpu) for gpu, kind in GPUS.items()]
    return package, Lab(package, devices, behaviour).run(), times


GEMM_SPACE = {
    "TX": [8, 16, 32],
    "TY": [8, 16],
    "ROWS": [2, 4, 8],
    "COLUMNS": [4, 8],
    "DEPTH": [8, 16, 32],
    "SPLIT": [2, 4, 8, 16, 32],
    "LANES": [2, 4, 8, 16],
    "SLICES": [16, 32, 64],
}


def gemm_shapes(count, seed, stretches=(1, 1, 1.5)):
    """Sizes as models have them: from one row to thousands, against weights of hundreds to thousands."""
    roll = dice("shapes", seed)
    widths = [256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096]
    shapes = set()
    while len(shapes) < count:
        rows = 2 ** (len(shapes) % 13) * roll.choice(stretches)
        shapes.add((int(rows), roll.choice(widths), roll.choice(widths)))
    return sorted(shapes)


def gemm_case(m, k, n, dtype="float32", bias=False):
    def tensor(*shape):
        return {"dtype": dtype, "shape": shape}

    inputs = {"X": tensor(m, k), "W": tensor(k, n)} | ({"bias": tensor(n)} if bias else {})
    return {"name": f"{m}x{k}x{n}-{dtype}-{bias}", "inputs": inputs, "outputs": {"Y": tensor(m, n)}}


def gemm_package(shapes):
    """A matrix product with three variants and up to 125 candidates a case."""

    def variant(name, priority, tunables, **keys):
        step = {"shader": "gemm.wgsl.jinja", "bindings": ["X", "W", "Y"], "dispatch": {"x": 1}}
        values = ", ".join([f"'{name}'", *(f"tunables.{tunable}" for tunable in tunables)])
        return {
            "id": name,
            "priority": priority,
            **keys,
            "derive": {"label": f"[{values}]"},
            "passes": [step],
        }

    defaults = {
        "TX": 16,
        "TY": 16,
        "ROWS": 4,
        "COLUMNS": 4,
        "DEPTH": 16,
        "SPLIT": 8,
        "LANES": 8,
        "SLICES": 32,
    }
    limit = "device.limits.maxComputeInvocationsPerWorkgroup"
    port = {"dtype": "float32"}
    manifest = {
        "name": "Gemm",
        "inputs": {"X": port, "W": port},
        "outputs": {"Y": port},
        "tunables": {name: {"default": value} for name, value in defaults.items()},
        "derive": {
            "M": "dim(shapes.X, 0)",
            "K": "dim(shapes.W, 0)",
            "N": "dim(shapes.W, 1)",
            "tileFits": f"tunables.TX * tunables.TY <= {limit}",
        },
        "variants": [
            variant(
                "vector",
                30,
                ["LANES", "SLICES"],
                when=["M <= 64", f"tunables.LANES * tunables.SLICES <= {limit}"],
                demoteWhen=["M > 4"],
            ),
            variant("split", 20, ["SPLIT"], when=["M * N <= 1048576"], demoteWhen=["M * N > 32768"]),
            variant("tiled", 10, ["TX", "TY", "ROWS", "COLUMNS", "DEPTH"], when=["tileFits"]),
        ],
    }
    cases = [gemm_case(*shape) for shape in shapes]
    return package_of(manifest, cases, (), GEMM_SPACE, {"gemm.wgsl.jinja": template("label")})


def gemm_time(gpu, case, variant, tunables):
    """Microseconds by a model of padding, occupancy, reuse and bandwidth, on a GPU of 132 cores.

    What a model misses is drawn at random: 4% for each setting, and 1.5% more for each setting on each case.
    """
    (m, k), n = case.inputs["X"].shape, case.inputs["W"].shape[1]
    t = tunables
    if variant == "vector":
        setting = t["LANES"], t["SLICES"]
        threads, rows, columns = t["LANES"] * t["SLICES"], min(m, 4), 4
        tile, parts, extra = (rows, 4 * t["LANES"]), 1, 0.1 * math.log2(t["SLICES"]) + 1.5 / t["LANES"]
        rate = 0.3
    else:
        setting = (
            (t["SPLIT"],) if variant == "split" else (t["TX"], t["TY"], t["ROWS"], t["COLUMNS"], t["DEPTH"])
        )
        x, y, rows, columns, depth = (16, 8, 4, 4, 16) if variant == "split" else setting
        threads, tile, parts = x * y, (y * rows, x * columns), t["SPLIT"] if variant == "split" else 1
        extra = 2.5 + parts * m * n * 8 / 3e6 if variant == "split" else 0
        loads = 1.5 / rows + 1.5 / columns + 12 / tile[0] + 12 / tile[1] + 2 / depth
        rate = 1 / (1 + loads + (rows * columns * depth / 2048) ** 2 * 0.4 + threads / 4096)
    groups = math.ceil(m / tile[0]) * math.ceil(n / tile[1]) * parts
    per_core = math.ceil(groups / 132)
    busy = 1 / (1 + 96 / (per_core * threads))
    compute = per_core * tile[0] * tile[1] * k / parts / (128 * 1700 * rate * busy)
    memory = (m * k + k * n + m * n) * 4 / 3e6
    quirk = dice(gpu.adapter, variant, setting).gauss(0, 0.04) + dice(variant, setting, m, k, n).gauss(
        0, 0.015
    )
    return (3 + extra + math.hypot(compute, memory)) * math.exp(quirk)


def published(corpus, op_id, **bench_keys):
    """A published package with templates that differ wherever its derives do. They are never run."""
    files = {file.name: file.read_bytes() for file in (corpus / op_id / "build" / "webgpu").iterdir()}
    manifest = json.loads(files["manifest.json"])
    for entry, parsed in zip(
        manifest["variants"], parse_manifest(files["manifest.json"]).variants, strict=True
    ):
        names = {*entry.get("derive", ()), *(n for step in entry["passes"] for n in step.get("derive", ()))}
        for shader in parsed.shaders:
            shared = [name for name in manifest.get("derive", ()) if re.match(shader[:4] + "[A-Z]", name)]
            shared = [name for name in shared if name.startswith("gemv") or "tiled" in shader]
            files[shader] = files.get(shader, b"") + template(f"'{shader}'", *sorted(names), *shared).encode()
    if bench_keys:
        files["bench.json"] = json.dumps(json.loads(files["bench.json"]) | bench_keys).encode()
    return package_from(files)


def large_fleet():
    """Twenty devices of five vendors, with unlike features, limits and masks."""
    matrix = {"componentType": "f32", "resultComponentType": "f32", "M": 8, "N": 8, "K": 8}
    architectures = {
        "nvidia": (32, 32, ["turing", "ampere", "lovelace", "hopper"]),
        "amd": (32, 64, ["gcn-5", "rdna-1", "rdna-2", "rdna-3"]),
        "intel": (16, 32, ["gen-9", "gen-12lp", "xe-2lpg", "xe-3lpg"]),
        "apple": (32, 32, ["metal-2", "metal-3", "metal-4", "common-3"]),
        "arm": (16, 16, ["midgard", "bifrost", "valhall", "gen-5"]),
    }
    return [
        device(
            vendor,
            architecture,
            features=["subgroups", "shader-f16", "chromium-experimental-subgroup-matrix"][: age + 1],
            limits=ROOMY | {"maxComputeWorkgroupStorageSize": (32 + 16 * (age % 2)) << 10},
            subgroupMinSize=least,
            subgroupMaxSize=most,
            subgroupMatrixConfigs=[matrix, matrix | {"componentType": "f16"}],
        )
        for vendor, (least, most, names) in architectures.items()
        for age, architecture in enumerate(names)
    ]


def taste_time(gpu, case, variant, tunables):
    """Each vendor, and less so each architecture, likes some variants and values, more so on some sizes."""
    size = math.log2(1 + case.outputs["Y"].count)
    info = gpu.profile.adapter_info
    kind = variant.replace("_bias", "")
    taste = 0.0
    for key, spread in ((info["vendor"], 0.15), (gpu.adapter, 0.04)):
        for trait in (kind, *tunables.items()):
            roll = dice(key, trait)
            taste += (roll.gauss(0, spread) + roll.gauss(0, spread) * (size - 16) / 6) / (
                1 if trait == kind else 3
            )
    return (5 + 2**size / 1e4) * math.exp(taste)


def pool_threshold(corpus):
    """GlobalAveragePool, where one of two vendors runs the parallel variant well on smaller planes."""
    package = published(
        corpus,
        "ai.onnx.GlobalAveragePool",
        tunableSpace={"PLANE_PARALLEL_AMORTIZED_SPATIAL": [192, 384, 768]},
    )

    def behaviour(gpu, case, variant, tunables):
        crossover = 200 if gpu.profile.adapter_info["vendor"] == "nvidia" else 700
        shape = case.inputs["x"].shape
        starved = shape[0] * shape[1] <= 1024
        return 10 if variant == "nchw" else 5 if starved or math.prod(shape[2:]) > crossover else 20

    devices = [device(*kind, features=["subgroups", "shader-f16"]) for kind in (GPUS["A100"], GPUS["W7800"])]
    return package, Lab(package, devices, behaviour).run()


def portable_optima(times):
    """By trying every configuration that runs on all GPUs."""
    table = np.array([[math.nan if isinstance(t, str) else t for t in row] for row in times.values()])
    shares = np.nanmin(table, axis=1, keepdims=True) / table
    figures = {"arithmetic": shares.mean(0), "mean": np.exp(np.log(shares).mean(0)), "worst": shares.min(0)}
    return {objective: float(np.nanmax(values)) for objective, values in figures.items()}


class Trial(NamedTuple):
    """All but `predicted` are judged on the model's true times, which the recommender does not see."""

    edits: int
    default: Efficiency
    predicted: Efficiency
    tuned: Efficiency
    unseen_default: Efficiency
    unseen: Efficiency


def gemm_trials(seeds):
    """Tune on 25 noisy cases, drawn anew for each seed; judge on those and on 52 other shapes."""
    gpu = device("nvidia", "hopper", limits=ROOMY)

    def true_judge(package):
        return Judge(package, Lab(package, [gpu], gemm_time).run())

    others = true_judge(gemm_package(gemm_shapes(52, "unseen", stretches=(1.25, 1.75))))
    for seed in range(seeds):
        package = gemm_package(gemm_shapes(25, f"tuned {seed}"))
        advice = recommend(package, Lab(package, [gpu], gemm_time, noise=0.007, seed=seed).run())
        tuned, unseen = true_judge(package).predict(advice.edits), others.predict(advice.edits)
        figures = tuned.fleet_before, advice.prediction.fleet_after, tuned.fleet_after
        yield Trial(len(advice.edits), *figures, unseen.fleet_before, unseen.fleet_after)
