"""How long bench cases take to prepare, against the plain NumPy way of making the same things.

    python benchmarks/case_data.py

The plain way draws from NumPy's normal generator and computes the reference in float64, with no tolerance.
Times are CPU seconds, the least of three runs, with an empty cache.
"""

import json
import os
import tempfile
import time

import numpy as np
from scipy.special import erf

from wgfarm_kernels.cases import parse_suite
from wgfarm_kernels.sources import load_packages
from wgfarm_kernels.workload import Workload


def gelu(x):
    return 0.5 * x * (1 + erf(x / np.sqrt(2)))


def gemm(x, w):
    z = x @ w
    return 0.5 * z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z * z * z)))


def norm(x, skip, gamma):
    total = x + skip
    return (total - total.mean(-1, keepdims=True)) / np.sqrt(total.var(-1, keepdims=True) + 1e-12) * gamma


CASES = [
    ("Gelu", gelu, [(1 << 24,)], (1 << 24,)),
    ("GemmFastGelu", gemm, [(3072, 768), (768, 3072)], (3072, 3072)),
    ("SkipLayerNormalization", norm, [(4096, 4096), (4096, 4096), (4096,)], (4096, 4096)),
]


def seconds(function, *arguments):
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as os.environ["WGFARM_CACHE"]:
            start = time.process_time()
            function(*arguments)
            times.append(time.process_time() - start)
    return min(times)


def plain(reference, shapes, dtype):
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32).astype(dtype, copy=False) for shape in shapes]
    return reference(*(array.astype(np.float64) for array in inputs)).astype(dtype)


def prepare(manifest, case):
    assert not Workload(manifest, case).prepare().unverified


def main():
    for name, reference, shapes, result in CASES:
        manifest = load_packages(f"com.microsoft.{name}")[0].manifest
        for dtype in ("float32", "float16"):
            ports = zip(manifest.inputs, shapes, strict=False)
            inputs = {port: {"dtype": dtype, "shape": shape, "dist": "normal"} for port, shape in ports}
            outputs = {next(iter(manifest.outputs)): {"dtype": dtype, "shape": result}}
            text = json.dumps({"cases": [{"name": name, "inputs": inputs, "outputs": outputs}]})
            (case,) = parse_suite(text.encode(), "bench", "bench.json").cases
            ours, theirs = seconds(prepare, manifest, case), seconds(plain, reference, shapes, dtype)
            print(f"{name:24}{dtype}  {ours:.2f} s, plain {theirs:.2f} s, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
