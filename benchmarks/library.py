"""How near the library's best kernels come to the hardware, on each GPU of this host.

    python -m benchmarks.library [--runtime dawn]

Gelu and SkipLayerNormalization are set against a plain copy shader on tensors of 256 MB, and the
subgroup-matrix GEMM against the tiled one at 4096 x 4096 x 4096 in float16. Each side is the fastest
verified point of its space, by the median of GPU timestamps.
"""

import argparse
import sys
from collections import defaultdict
from functools import cache
from itertools import product

import numpy as np

from tests.agents.gpu import RUNTIMES, Worker
from wgfarm_agents.discovery import find_seats
from wgfarm_agents.protocol import Batch
from wgfarm_kernels.casedata import CaseData, Expected
from wgfarm_kernels.cases import Case
from wgfarm_kernels.package import Package
from wgfarm_kernels.plan import Binding, Buffer, Pass, Plan
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.sources import load_packages
from wgfarm_kernels.workload import Workload

COPIED_BYTES = 256 << 20
STREAMS = list(product(("Gelu", "SkipLayerNormalization"), ("256mb-f32", "256mb-f16")))
GEMM = ("GemmFastGelu", "square-4096-f16")


def copy_plan(threads: int, vectors: int) -> Plan:
    groups = COPIED_BYTES // 16 // (threads * vectors)
    loads = "".join(f"let v{i} = x[at + {i * threads}u]; " for i in range(vectors))
    stores = "".join(f"y[at + {i * threads}u] = v{i}; " for i in range(vectors))
    wgsl = f"""
@group(0) @binding(0) var<storage, read> x: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> y: array<vec4<u32>>;
@compute @workgroup_size({threads})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {{
  let at = (group.x + group.y * 1024u) * {threads * vectors}u + thread;
  {loads}{stores}
}}"""
    buffers = (Buffer("x", "input", COPIED_BYTES), Buffer("y", "output", COPIED_BYTES))
    bindings = (Binding("read-only-storage", "x"), Binding("storage", "y"))
    return Plan(buffers, (Pass(wgsl, bindings, (1024, groups // 1024, 1)),))


def best_us(worker: Worker, plans: list[Plan], data: CaseData) -> float:
    """The least median. A plan that does not pass ends the benchmark."""
    distinct = tuple({plan.hash: plan for plan in plans}.values())
    report = worker.run(Batch(distinct, timed=True), data)
    for verdict in report.verdicts.values():
        if verdict.status != "pass":
            sys.exit(f"{verdict.status}: {verdict.message}")
    return min(timing.time.median for timing in report.timings.values())


def copy_rate(worker: Worker) -> float:
    """GB/s, read and written."""
    words = np.random.default_rng(0).integers(1 << 32, size=COPIED_BYTES // 4, dtype=np.uint32)
    data = CaseData("copy", {"x": words}, {"y": Expected("uint32", words.size, words)})
    plans = [copy_plan(*point) for point in product((64, 128, 256), (1, 2, 4))]
    return 2 * COPIED_BYTES / best_us(worker, plans, data) / 1e3


@cache
def prepared(op: str, name: str) -> tuple[Package, Case, CaseData]:
    (package,) = load_packages(f"com.microsoft.{op}")
    case = next(case for case in package.benches.cases if case.name == name)
    return package, case, Workload(package.manifest, case).prepare()


def best_rates(worker: Worker, op: str, name: str, metric: str) -> dict[str, float]:
    """Each variant's best, in billions of the metric a second. Empty if the device cannot take the case."""
    package, case, data = prepared(op, name)
    planner, profile = Planner(package), worker.seat.device.profile
    if planner.skip_reason(case, profile):
        return {}
    plans = defaultdict(list)
    for candidate in planner.candidates(case, profile):
        if candidate.plan:
            plans[candidate.variant].append(candidate.plan)
    # A batch each, since the agent measures only a batch's leaders closely.
    return {v: case.metrics()[metric] / best_us(worker, points, data) / 1e3 for v, points in plans.items()}


def measure(worker: Worker) -> None:
    print(worker.seat.device.name)
    copy = copy_rate(worker)
    print(f"  copy: {copy:,.0f} GB/s")
    for op, name in STREAMS:
        for variant, rate in best_rates(worker, op, name, "bytes").items():
            print(f"  {op} {name}, {variant}: {rate:,.0f} GB/s, {rate / copy:.0%} of the copy")
    rates = best_rates(worker, *GEMM, "flops")
    for variant, rate in rates.items():
        print(f"  {' '.join(GEMM)}, {variant}: {rate / 1e3:,.1f} TFLOP/s, {rate / rates['tiled']:.2f}x tiled")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runtime", choices=RUNTIMES, help="only this one")
    runtime = parser.parse_args().runtime
    seats = [s for s in find_seats() if not s.device.software and runtime in (None, s.device.runtime)]
    if not seats:
        sys.exit("This benchmark needs a GPU.")
    for seat in seats:
        with Worker(seat) as worker:
            measure(worker)


if __name__ == "__main__":
    main()
