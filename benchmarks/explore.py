"""`--explore` against an exhaustive sweep of the tiled GEMM on this host's GPU: `python -m benchmarks.explore`.

The sweep covers the whole space that `--explore` proposes. Each side starts in a new process with empty caches,
and the two winners are then measured side by side.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import cold, run_job
from benchmarks.sweep import only_tiled, square_case
from wgfarm import Farm
from wgfarm.jobs.spec import Request
from wgfarm.search import propose
from wgfarm_kernels.planner import Planner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="dawn")
    parser.add_argument("--keep", type=Path, help="keep the stores in this folder")
    arguments = parser.parse_args()
    files, seconds, winners = only_tiled(square_case(), {}), {}, {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)

        def run(side, **options):
            seconds[side] = cold(run_job, folder / f"{side}.db", [files], arguments.device, **options).job_s
            with Farm(folder / f"{side}.db") as farm:
                (best,) = farm.cases().to_dict("records")
                winners[side] = best["best_tunables"]
                print(f"{side}: {seconds[side]:.1f} s, {best['candidates']} points, {best['best_us']:.1f} us")
                return farm.study("GemmFastGelu"), farm.results()

        study, _ = run("explore", explore=True)
        package, (device,), (case,) = study.package, study.evidence.devices, study.package.cases
        run("exhaustive", values=propose(Planner(package), case, device.profile))
        asked = [Request(package.revision, device.key, case.id, "", "tiled", won) for won in winners.values()]
        _, rows = run("side by side", requests=asked)

    def time_of(side):
        defaults = Planner(package).defaults("tiled")
        same = [defaults | values == defaults | winners[side] for values in rows["tunables"]]
        return rows[same]["median_us"].min()

    print(winners["explore"], winners["exhaustive"], sep="\n")
    print(f"explore's winner takes {time_of('explore') / time_of('exhaustive'):.3f}x the time of the sweep's")
    print(f"and was found in {seconds['explore'] / seconds['exhaustive']:.3f} of the sweep's time")


if __name__ == "__main__":
    main()
