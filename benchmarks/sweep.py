"""Sweep speed against the peers' ways, on this host's GPU: `python -m benchmarks.sweep [published] [tilings]`.

`published` needs WGFARM_CORPUS. `tilings` needs kernel_tuner and CuPy. Each side starts in a new process, with
empty caches and its device open.
"""

import argparse
import json
import math
import os
import tempfile
from pathlib import Path

from benchmarks import baselines
from benchmarks.harness import benches, cold, library_space, published_cases, run_job, with_benches
from wgfarm import Farm
from wgfarm.jobs.spec import device_matches
from wgfarm_agents.discovery import find_seats
from wgfarm_kernels.metadata import refreshed

GEMM = "com.microsoft.GemmFastGelu"
EVERY = {"com.microsoft.Gelu": 1, "com.microsoft.SkipLayerNormalization": 1, GEMM: 10}
TILINGS = {
    "TILE_THREADS_X": [8, 16, 32],
    "TILE_THREADS_Y": [8, 16],
    "TILE_ROWS": [2, 4, 8],
    "TILE_VECTORS": [1, 2],
    "TILE_DEPTH": [8, 16, 32],
}


def report(ours):
    print(f"wgfarm: {ours.job_s:.2f} s for {ours.plans} plans, {ours.failures} wrong", end="; ")
    print(
        f"sampling {ours.sampling_s / ours.job_s:.0%} of that; Ray and the agent started in {ours.start_s:.1f} s"
    )


def published(db, device, policies, wide, most_s):
    packages = [
        with_benches(n, published_cases(n)[::step], library_space(n, wide)) for n, step in EVERY.items()
    ]
    ours = cold(run_job, db, packages, device)
    report(ours)
    if not policies:
        return
    seat = next(seat for seat in find_seats() if device_matches(seat.device.name, [device]))
    os.environ.update(seat.env)
    seconds, times = cold(baselines.serial_sweep, seat, packages, policies, most_s)
    with Farm(db) as farm:
        rows = farm.results(*EVERY).dropna(subset="median_us")
    for policy in policies:
        rows["theirs"] = [
            times[policy].get(key) for key in zip(rows["package"], rows["case"], rows["plan"], strict=True)
        ]
        whole = [case for _, case in rows.groupby(["package", "case"]) if case["theirs"].notna().all()]
        ratios = [case.loc[case["theirs"].idxmin(), "median_us"] / case["median_us"].min() for case in whole]
        near = [int(sum(ratio <= bound for ratio in ratios)) for bound in (1.02, 1.05)]
        print(f"{policy.__name__}: {seconds[policy]:.1f} s, {seconds[policy] / ours.job_s:.1f}x ours")
        print(
            f"  {len(times[policy])} plans timed; of its {len(whole)} winners, {near} are within [2%, 5%] of ours"
        )


def only_tiled(case, space):
    """The library's GEMM with its tiled variant alone."""
    files = with_benches(GEMM, [{key: value for key, value in case.items() if key != "tunableSpace"}], space)
    manifest = json.loads(files["manifest.json"])
    manifest["variants"] = [variant for variant in manifest["variants"] if variant["id"] == "tiled"]
    files["manifest.json"] = json.dumps(manifest).encode()
    return files | {"metadata.json": refreshed(files)}


def square_case():
    return next(case for case in benches(GEMM)["cases"] if case["name"] == "square-1024-f32")


def tilings(db, device):
    ours = cold(run_job, db, [only_tiled(square_case(), TILINGS)], device)
    report(ours)
    seconds, count = cold(baselines.kernel_tuner_gemm, 1024, TILINGS)
    print(f"Kernel Tuner on CUDA: {seconds:.1f} s for {count} tilings, {seconds / ours.job_s:.1f}x ours")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["published", "tilings"])
    parser.add_argument("--device", default="dawn")
    parser.add_argument("--policies", nargs="*", default=["kernel_tuner", "triton"])
    parser.add_argument("--wide", action="store_true", help="sweep the spaces of the library's large cases")
    parser.add_argument(
        "--most", type=float, default=math.inf, help="seconds after which a policy stops timing"
    )
    parser.add_argument("--db", type=Path, help="keep the results in this new store")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "published" in arguments.parts:
            policies = [getattr(baselines, f"{name}_policy") for name in arguments.policies]
            published(
                arguments.db or Path(folder, "published.db"),
                arguments.device,
                policies,
                arguments.wide,
                arguments.most,
            )
        if "tilings" in arguments.parts:
            tilings(Path(folder, "tilings.db"), arguments.device)


if __name__ == "__main__":
    main()
