"""How good and how quick the recommender is. Needs no GPU; run it from a checkout.

WGFARM_TIMINGS names a folder of exhaustive Kernel Tuner timings, and WGFARM_CORPUS one of published
packages. A part whose folder is not set is left out.
"""

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.farm import scenarios
from tests.farm.synthetic import Lab
from wgfarm.evidence import Evidence
from wgfarm.export import export_judged
from wgfarm.recommend import Judge, Options, advise, recommend
from wgfarm_kernels.edits import SetPriority
from wgfarm_kernels.package import Package


def real_gpus(folder: Path) -> None:
    print("Six real GPUs, no slowdown limit: the objective's figure, and the number of edits")
    for kernel in ("convolution", "dedispersion"):
        package, evidence, times = scenarios.tuner_tables(folder / kernel)
        for objective, optimum in scenarios.portable_optima(times).items():
            line = f"  {kernel:13}{objective:11}best single setting {optimum:.2%}"
            for label, portable in (("portable", True), ("guarded", False)):
                advice = recommend(package, evidence, Options(objective, portable, max_slowdown=None))
                line += (
                    f"  {label} {getattr(advice.prediction.fleet_after, objective):.2%} ({len(advice.edits)})"
                )
            print(line)


def modelled_gemm(seeds: int) -> None:
    trials = list(scenarios.gemm_trials(seeds))
    print(f"A modelled GEMM, {seeds} draws of 25 cases: median (lowest to highest), and draws on target")
    rows = [
        ("default, mean", [t.default.mean for t in trials], None),
        ("default, worst", [t.default.worst for t in trials], None),
        ("tuned, mean", [t.tuned.mean for t in trials], 0.97),
        ("tuned, worst", [t.tuned.worst for t in trials], 0.85),
        ("unseen shapes, default mean", [t.unseen_default.mean for t in trials], None),
        ("unseen shapes, tuned mean", [t.unseen.mean for t in trials], 0.92),
        ("unseen shapes, tuned worst", [t.unseen.worst for t in trials], None),
        ("predicted less true mean", [t.predicted.mean - t.tuned.mean for t in trials], None),
    ]
    for label, values, target in rows:
        met = f"  {sum(value >= target for value in values)} of {seeds} reach {target:.0%}" if target else ""
        print(f"  {label:29}{statistics.median(values):6.1%} ({min(values):.1%} to {max(values):.1%}){met}")
    print(f"  edits: {min(t.edits for t in trials)} to {max(t.edits for t in trials)}")


def speed(corpus: Path) -> None:
    package = scenarios.published(corpus, "com.microsoft.GemmFastGelu")
    evidence = Lab(package, scenarios.large_fleet(), scenarios.taste_time, noise=0.005).run()
    print(f"Published GemmFastGelu, {len(package.cases)} cases, {len(evidence.devices)} devices: CPU seconds")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a process whose planner has planned nothing
        print(*pool.submit(timed_tuning, dict(package.files), evidence).result(), sep="\n")


def timed_tuning(files: dict[str, bytes], evidence: Evidence) -> list[str]:
    marks = [time.process_time()]

    def lap(label: str) -> str:
        marks.append(time.process_time())
        return f"  {label:44}{marks[-1] - marks[-2]:6.2f}"

    judge = Judge(Package.from_files(files, ""), evidence)
    lines = [lap("load, and build the judge")]
    edits = advise(judge).edits
    lines.append(lap(f"recommend ({len(edits)} edits)"))
    for edit in edits:
        judge.predict([other for other in edits if other != edit])
    lines.append(lap(f"predict {len(edits)} lists that each lack one edit"))
    for priority in (200, 105, 1):
        judge.predict([*edits, SetPriority("tiled", priority)])
        lines.append(lap(f"predict with priority {priority} on every device"))
    export_judged(judge, edits)
    return [*lines, lap("export")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="draws of the modelled GEMM")
    modelled_gemm(parser.parse_args().seeds)
    for variable, part in (("WGFARM_TIMINGS", real_gpus), ("WGFARM_CORPUS", speed)):
        if os.environ.get(variable):
            part(Path(os.environ[variable]))
