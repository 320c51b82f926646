"""`--explore` against an exhaustive sweep of the tiled GEMM on this host's GPU: `python -m benchmarks.explore`.

Each side starts in a new process with empty caches. The two winners are then measured side by side.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import cold, run_job
from benchmarks.sweep import only_tiled, square_case
from wgfarm import Farm
from wgfarm.jobs.spec import Request
from wgfarm_agents.protocol import Device

SPACE = {
    "TILE_THREADS_X": [4, 8, 16, 24, 32, 64],
    "TILE_THREADS_Y": [2, 4, 8, 12, 16, 32],
    "TILE_ROWS": [1, 2, 3, 4, 6, 8],
    "TILE_VECTORS": [1, 2],
    "TILE_DEPTH": [4, 8, 16, 32],
    "TILE_PREFETCH": [False, True],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="dawn")
    parser.add_argument("--keep", type=Path, help="keep the stores in this folder")
    arguments = parser.parse_args()
    package, ran, winners = only_tiled(square_case(), {}), {}, {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        for side, options in (("explore", {"explore": True}), ("exhaustive", {"values": SPACE})):
            ran[side] = cold(run_job, folder / f"{side}.db", [package], arguments.device, **options)
            with Farm(folder / f"{side}.db") as farm:
                (best,) = farm.cases().to_dict("records")
                (seat,) = farm.devices(look=False).query("device == @best['device']").to_dict("records")
            winners[side] = best["best_tunables"]
            print(
                f"{side}: {ran[side].job_s:.1f} s, {best['candidates']} points, {best['best_us']:.1f} us",
                winners[side],
            )
        device = Device.from_json({key: seat[key] for key in Device.__dataclass_fields__}).key
        case = f"bench/{best['case']}"
        asked = [
            Request(best["revision"], device, case, "", "tiled", tunables) for tunables in winners.values()
        ]
        cold(run_job, folder / "final.db", [package], arguments.device, requests=asked)
        with Farm(folder / "final.db") as farm:
            rows = farm.results()
    times = {side: rows[rows["tunables"] == won]["median_us"].min() for side, won in winners.items()}
    print(
        f"explore's winner takes {times['explore'] / times['exhaustive']:.3f}x the time of the exhaustive one,",
        end=" ",
    )
    print(f"and was found in {ran['explore'].job_s / ran['exhaustive'].job_s:.3f} of the time")


if __name__ == "__main__":
    main()
