"""Times the commands and the API on a small and a large store: `python -m benchmarks.interfaces LARGE_STORE`.

The large store is the one that `benchmarks.scale --keep` leaves; it is copied first. The small one is two runs
of the library's Gelu on this host. Each figure is the best of three, a command's with its process's start.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.farm.commands import Shell
from wgfarm import Farm


def best_of_three(action):
    def once():
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return min(once() for _ in range(3))


def timings(shell, db, name, case):
    def command(*words):
        def run():
            assert shell.run(*words, "--db", db, status=None).returncode < 2, words

        return run

    source = shell.folder / f"source of {name}"
    with Farm(db) as farm:
        farm.export(name, source, edits=[])
        actions = {
            "`jobs`": command("jobs"),
            "`results PKG --json`": command("results", name, "--json"),
            "`results PKG --csv`": command("results", name, "--csv"),
            "`results --failed`": command("results", "--failed"),
            "`compare 1 2`": command("compare", 1, 2),
            "`recommend PKG`": command("recommend", name),
            "`export PKG`": command("export", name, "--out", "out", "--overwrite"),
            "`check PKG`": command("check", source),
            "`explain PKG`": command("explain", source, "--case", case),
            "`devices`": command("devices"),
            "`run PKG --dry-run`": command("run", source, "--dry-run"),
            "`merge`, of a store that it has": command("merge", db),
            "`Farm.jobs`": farm.jobs,
            "`Farm.results(PKG)`": lambda: farm.results(name),
            "`Farm.cases()`": farm.cases,
            "`Farm.efficiency()`": farm.efficiency,
            "`Farm.failures()`": farm.failures,
            "`Farm.history(PKG)`": lambda: farm.history(name),
            "`Farm.compare`": lambda: farm.compare(1, 2),
            "`Farm.estimate(PKG)`": lambda: farm.estimate(source),
            "`Farm.recommend`": lambda: farm.recommend(name),
        }
        return {label: best_of_three(action) for label, action in actions.items()}


def main(large):
    with tempfile.TemporaryDirectory() as folder, Shell(Path(folder)) as shell:
        small, run = shell.folder / "wgfarm.db", ("run", "Gelu", "--preset", "quick")
        shell.run(*run)
        shell.run(*run, "--fresh")
        print(f"--help: {best_of_three(lambda: shell.run('--help')):.2f} s")
        print(f"nothing new to measure, private Ray: {best_of_three(lambda: shell.run(*run)):.2f} s")
        shell.run("head", "--listen", "127.0.0.1", "--port", 16379)
        print(f"nothing new to measure, standing farm: {best_of_three(lambda: shell.run(*run)):.2f} s")
        shell.run("stop")
        with Farm(small) as farm:
            case = farm.cases()["case"][0]
        columns = [
            timings(shell, small, "Gelu", case),
            timings(shell, shutil.copy(large, folder), "Op7", "n0"),
        ]
    print("| | Small | Large |\n|---|---|---|")
    for label in columns[0]:
        print(f"| {label} | {columns[0][label]:.2f} | {columns[1][label]:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1])
