"""How good the library's exports are on this host's GPU: `python -m benchmarks.tuning FOLDER [PACKAGE...]`.

It tunes each package on its own benches, exports it, and measures the export in a new store: on those
benches, and on shapes that the recommender never saw. Needs WGFARM_CORPUS. The stores stay in FOLDER.
"""

import argparse
import copy
import json
import statistics
from pathlib import Path

from benchmarks.harness import benches, library_space, published_cases
from wgfarm import Farm
from wgfarm.tuning import follow_up
from wgfarm_kernels.package import Package
from wgfarm_kernels.sources import library_names


def unseen_cases(name):
    """The published benches; for QLinearConv, which has none at hand, the library's at three times the batch."""
    if name.endswith("QLinearConv"):
        cases = copy.deepcopy(
            [case for case in benches(name)["cases"] if case["preset"] in ("smoke", "model")]
        )
        for case in cases:
            case["inputs"]["x"]["shape"][0] *= 3
            case["outputs"]["y"]["shape"][0] *= 3
    else:
        cases = published_cases(name)[:: 10 if name.endswith("GemmFastGelu") else 1]

    def shapes(case):
        return json.dumps(
            {port: (t["dtype"], t["shape"]) for port, t in case["inputs"].items()}, sort_keys=True
        )

    seen, space = set(map(shapes, benches(name)["cases"])), library_space(name, wide=True)
    kept = [case for case in cases if shapes(case) not in seen and "tunables" not in case]
    return [{"tunableSpace": space} | case | {"name": f"unseen {case['name']}"} for case in kept]


def with_unseen(package):
    document = json.loads(package.files["bench.json"])
    document["cases"] += unseen_cases(package.name)
    files = {name: data for name, data in package.files.items() if name not in ("test.json", "metadata.json")}
    return Package.from_files(files | {"bench.json": json.dumps(document).encode()}, package.source)


def figures(cases):
    shares = cases["efficiency"].dropna()
    return f"{statistics.geometric_mean(shares):6.1%} mean {shares.min():6.1%} worst of {len(shares):2}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="*", default=library_names())
    parser.add_argument("--device", default="dawn")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    only = {"devices": arguments.device}
    with Farm(arguments.folder / "tuning.db", say=lambda _: None) as farm:
        print(farm.run(*arguments.packages, **only))
        studies, waiting = {}, arguments.packages
        for rounds_left in (2, 1, 0):
            studies |= {name: farm.study(name) for name in waiting}
            lacking = {name: studies[name].advise().missing for name in waiting}
            waiting = [name for name in waiting if lacking[name]]
            if waiting and rounds_left:
                print(farm.run(*waiting, **follow_up([(studies[name], lacking[name]) for name in waiting])))
        studies = list(studies.values())
        exports = [study.export() for study in studies]
        for study, export in zip(studies, exports, strict=True):
            export.write(arguments.folder / study.package.name, overwrite=True)
            print(f"predicted: {export.prediction.fleet_after}")
            print(study.package.name, farm.verify(study, export).round(3).to_string(index=False), sep="\n")
    with Farm(arguments.folder / "afresh.db", say=lambda _: None) as farm:
        jobs = {
            side: farm.run(*(with_unseen(each.package) for each in packages), **only).number
            for side, packages in (("export", exports), ("defaults", studies))
        }
        for name in [study.package.name for study in studies]:
            for side, job in jobs.items():
                cases = farm.cases(name, job=job)
                unseen = cases["case"].str.startswith("unseen ")
                print(
                    f"{name:38} {side:8} tuned: {figures(cases[~unseen])}; unseen: {figures(cases[unseen])}",
                    end="",
                )
                print(f"; {cases['failures'].sum()} failures")


if __name__ == "__main__":
    main()
