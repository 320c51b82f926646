"""Kills a job's worker, driver or whole node at random moments: `python -m benchmarks.soak [KILLS]`.

The job is resumed after each kill that stops it, and must end with the same results as a calm run, each once.
"""

import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.farm import planted
from tests.farm.commands import Shell
from wgfarm import Farm
from wgfarm.processes import kill_all

VICTIMS = {"worker": "AgentActor", "driver": "wgfarm.jobs.driver", "node": "/ray"}
HEAD = ("head", "--listen", "127.0.0.1", "--port", 16379)


def outcome(db):
    with Farm(db) as farm, closing(sqlite3.connect(db)) as store:
        rows = farm.results()
        stored = store.execute("SELECT count(*) FROM measurements").fetchone()[0]
    timed = rows["median_us"].notna()
    return sorted(
        zip(rows["case"], rows["variant"], rows["device"], rows["status"], timed, strict=True)
    ), stored


def main(kills=50):
    luck, done = random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as folder, Shell(Path(folder)) as shell:
        variants = [planted.variant(kind) for kind in ("slow", "fast", "lazy", "garbled")]
        benches = [planted.case(f"n{i}", 20_000 + i) for i in range(8 * kills)]
        run = (
            "run",
            planted.write(shell.folder / "package", variants=variants, benches=benches),
            "--device",
            "dawn",
        )
        shell.run(*HEAD)
        shell.run(*run, "--db", "calm.db", status=1)
        shell.run(*run, "--db", "storm.db", "--detach")
        with Farm(shell.folder / "storm.db") as farm:
            while done.total() < kills and farm.job(1).state != "done":
                # Half of the kills fall within the work, and half within whatever follows the last kill.
                measured, deadline = farm.job(1).measured, time.monotonic() + 60 * luck.randrange(2)
                while farm.job(1).active and farm.job(1).measured == measured and time.monotonic() < deadline:
                    time.sleep(0.05)
                time.sleep(luck.uniform(0, 1))
                victim = luck.choices(list(VICTIMS), (6, 3, 1))[0]
                if found := shell.processes(VICTIMS[victim]):
                    kill_all(found)
                    done[victim] += 1
                if victim == "node":
                    farm.wait(1)
                    shell.run("stop")
                    shell.run(*HEAD)
                if not farm.job(1).active:
                    shell.run("resume", 1, "--db", "storm.db", "--detach")
            farm.wait(1)
        shell.run("resume", 1, "--db", "storm.db", status=1)
        shell.run("stop")
        (calm, calm_stored), (storm, storm_stored) = (
            outcome(shell.folder / name) for name in ("calm.db", "storm.db")
        )
    print(
        f"{done.total()} kills {dict(done)}: {len(storm)} results from {storm_stored} measurements", end="; "
    )
    print(f"calm: {len(calm)} from {calm_stored}; {'the same' if storm == calm else 'DIFFERENT'}")
    return done.total() < kills or (storm, storm_stored) != (calm, calm_stored)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
