import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.farm import planted, replay
from tests.farm.replay import ReplayFleet, ReplayPost
from wgfarm import Farm, WgfarmError
from wgfarm.jobs import control, handoff, request
from wgfarm.store import database, schema
from wgfarm.store.database import Store
from wgfarm.store.merge import merge_file
from wgfarm_agents.protocol import Verdict


def dump(store):
    with closing(sqlite3.connect(store.path)) as db:
        return sorted(db.iterdump())


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def test_the_migrations_give_the_schema_that_the_code_uses(store):
    with store.read() as db:
        context = MigrationContext.configure(db)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.VERSION
        assert db.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_store_of_release_0_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((Path(__file__).parent / "stores" / "0.1.0.sql").read_text(encoding="utf-8"))
    with Farm(tmp_path / "old.db") as farm:
        rows = farm.results(samples=True)
        assert rows.groupby("status").size().to_dict() == {"compile_error": 2, "pass": 5, "wrong": 1}
        timed = rows.dropna(subset="median_us")
        assert all(min(row.samples) <= row.median_us <= max(row.samples) for row in timed.itertuples())
        assert len(timed) == 2
        assert farm.package("Neg").warnings == []
        assert [job.state for job in farm.jobs()] == ["done"]
        assert farm.study("Neg").advise().recommendations


def test_a_package_comes_back_byte_for_byte(store, farm):
    package = planted.package()
    replay.run(store, package, ReplayPost())
    assert dict(farm.package("Neg").files) == dict(package.files)


def test_a_newer_store_is_refused_untouched(store):
    sql(store.path, "UPDATE alembic_version SET version_num = '999'")
    before = dump(store)
    with pytest.raises(WgfarmError, match="newer wgfarm"):
        Store(store.path)
    assert dump(store) == before


def test_other_files_are_refused_untouched(tmp_path):
    sql(tmp_path / "foreign.db", "CREATE TABLE notes (text)")
    (tmp_path / "text.db").write_text("some notes\n" * 50)
    for name in ("foreign.db", "text.db"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(WgfarmError, match=f"{name}: .*not a wgfarm store"):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_damaged_store_is_named_as_such(store):
    replay.run(store, planted.package(), ReplayPost())
    store.close()
    store.path.write_bytes(store.path.read_bytes()[:8192] + b"\xff" * (store.path.stat().st_size - 8192))
    with pytest.raises(WgfarmError, match="damaged"):
        Farm(store.path).results()


def test_a_locked_store_can_be_read_and_says_why_it_cannot_be_written(store, monkeypatch):
    replay.run(store, planted.package(), ReplayPost())
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0.05)
    with closing(sqlite3.connect(store.path)) as other, Farm(store.path) as farm:
        other.execute("BEGIN IMMEDIATE")
        assert len(farm.results()) == 4
        with pytest.raises(WgfarmError, match="locked"):
            farm.cancel(1)


def test_a_host_that_runs_alone_measures_what_it_lacks_and_merging_twice_changes_nothing(
    store, farm, tmp_path
):
    mac = replay.device("M4", "apple")
    replay.run(store, planted.package(), ReplayPost(mac), ReplayPost())
    grown = planted.package(space={"WORKGROUP_SIZE": [64, 128]})
    handoff.emit(store, *request.prepare(store, [grown], print, address="elsewhere:1"), tmp_path / "work")
    carried = shutil.copy(tmp_path / "work", tmp_path / "carried")

    with closing(Store(tmp_path / "alone.db")) as alone:
        packages, spec = handoff.take_in(alone, carried)
        post = ReplayPost(mac, host="laptop")
        replay.drive(alone, control.create(alone, packages, spec), ReplayFleet([post]))
    assert spec.address is None
    assert [len(batch.plans) for batch in post.batches if not batch.timed] == [2]

    assert merge_file(store, alone.path) == {"jobs": 1, "measurements": len(post.measured)}
    merged = dump(store)
    assert merge_file(store, alone.path) == {"jobs": 0, "measurements": 0}
    assert dump(store) == merged
    assert list(farm.results()["status"]) == ["pass"] * 8
    assert [job.number for job in farm.jobs()] == [1, 2]
    assert replay.run(store, grown, ReplayPost(mac)).measured == 0


def test_a_host_with_other_references_is_told_before_it_measures(store, tmp_path, monkeypatch):
    handoff.emit(store, *request.prepare(store, [planted.package()], print), tmp_path / "work")
    monkeypatch.setattr("wgfarm_kernels.references.registry.version", lambda op: "another")
    with pytest.raises(WgfarmError, match=r"Install the same versions: .*onnxruntime=="):
        handoff.take_in(store, tmp_path / "work")


def test_a_job_merged_half_done_is_completed_by_the_next_merge(store, farm, tmp_path):
    with closing(Store(tmp_path / "alone.db")) as alone:
        replay.run(store, planted.package(), ReplayPost())
        replay.run(alone, planted.package(), ReplayPost(leaves_after=1))
        merge_file(store, alone.path)
        assert farm.job(2).state == "incomplete"
        replay.drive(alone, control.reopen(alone, 1), ReplayFleet([ReplayPost()]))
        merge_file(store, alone.path)
    assert farm.job(2).state == "done"
    assert list(farm.results()["job"]) == [2] * 4


def test_a_merged_pass_does_not_clear_a_wrong_plan(store, farm, tmp_path):
    replay.run(store, planted.package(), ReplayPost(rule=lambda plan: Verdict("wrong", "a race")))
    with closing(Store(tmp_path / "alone.db")) as alone:
        replay.run(alone, planted.package(), ReplayPost())
        merge_file(store, alone.path)
    assert list(farm.failures()["reason"]) == ["a race"] * 4
    assert farm.efficiency()[["broken", "failures"]].values.tolist() == [[2, 4]]


def test_work_emitted_before_a_later_revision_does_not_bring_the_old_one_back(store, farm, tmp_path):
    handoff.emit(store, *request.prepare(store, [planted.package()], print), tmp_path / "work")
    later = planted.package(variants=[planted.variant("fast")])
    replay.run(store, later, ReplayPost())
    with closing(Store(tmp_path / "alone.db")) as alone:
        job = control.create(alone, *handoff.take_in(alone, tmp_path / "work"))
        replay.drive(alone, job, ReplayFleet([ReplayPost()]))
        merge_file(store, alone.path)
    assert farm.package("Neg").revision == later.revision
