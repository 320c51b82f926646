"""Moving results between stores: merging one in, and writing one for a host that runs alone."""

import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, Table, text

from wgfarm.store import schema
from wgfarm.store.database import Store, StoreError
from wgfarm.store.units import overrule

_SAME_UNIT = 'revision, device, kind, "case", method'


def merge(store: Store, other: Store) -> dict[str, int]:
    """Takes in all that the other store has and this one lacks. Returns how much that was."""
    with _attached(store, other.path) as db:
        jobs_before = _count(db, schema.jobs)
        for table in (schema.blobs, schema.devices):
            _copy(db, table)
        _copy(db, schema.revisions, newer="{0}.last_job || {0}.method")
        _copy(db, schema.seats, newer="{0}.seen")
        _copy_jobs(db)
        _copy(db, schema.batches)
        measured = _copy(db, schema.measurements)
        _merge_units(db)
        # A job that ran only tests has no method to bring.
        db.exec_driver_sql(
            "UPDATE main.revisions SET method = coalesce((SELECT method FROM main.units WHERE current AND "
            "revision = revisions.id AND method != '' ORDER BY filed DESC), '') WHERE method = ''"
        )
        overrule(db)
        return {"jobs": _count(db, schema.jobs) - jobs_before, "measurements": measured}


def merge_file(store: Store, path: Path) -> dict[str, int]:
    with snapshot(path) as other:
        return merge(store, other)


def copy_known(source: Store, target: Store, wanted: Iterable[tuple[str, str, str]]) -> None:
    """Copies the batches for each device, data key and check key, and the current units of the target's packages."""
    with _attached(target, source.path) as db:
        db.exec_driver_sql("CREATE TEMP TABLE wanted (device, data_key, check_key)")
        if keys := list(wanted):
            db.exec_driver_sql("INSERT INTO wanted VALUES (?, ?, ?)", keys)
        batches = "FROM other.batches JOIN wanted USING (device, data_key, check_key)"
        units = (
            "FROM other.units JOIN wanted USING (device, data_key) "
            "WHERE current AND revision IN (SELECT id FROM main.revisions)"
        )
        _copy(db, schema.devices, "id IN (SELECT device FROM wanted)")
        _copy_jobs(db, f"id IN (SELECT job {batches} UNION SELECT job {units})")
        _copy(db, schema.batches, f"id IN (SELECT id {batches})")
        _copy(db, schema.measurements, f"batch IN (SELECT id {batches})")
        _copy(db, schema.units, f"id IN (SELECT id {units})")
        _copy(db, schema.results, f"unit IN (SELECT id {units})")


@contextmanager
def snapshot(path: Path) -> Iterator[Store]:
    """A private copy of a store, in today's format. The file itself is never upgraded."""
    if not path.is_file():
        raise StoreError(f"{path}: no such file")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.db")
        try:
            with (
                closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as source,
                closing(sqlite3.connect(copy)) as target,
            ):
                source.backup(target)
            store = Store(copy)
        except sqlite3.Error as error:
            raise StoreError(f"{path}: cannot be read as a wgfarm store: {error}") from error
        except StoreError as error:
            raise StoreError(str(error).replace(str(copy), str(path))) from error
        with closing(store):
            yield store


@contextmanager
def _attached(store: Store, other: Path) -> Iterator[Connection]:
    with store.connect() as db:
        db.exec_driver_sql("ATTACH ? AS other", (str(other),))
        try:
            db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db
            db.commit()
        finally:
            db.invalidate()


def _count(db: Connection, table: Table) -> int:
    return int(db.exec_driver_sql(f"SELECT count(*) FROM main.{table.name}").scalar_one())


def _copy(db: Connection, table: Table, where: str = "true", *, newer: str = "", **computed: str) -> int:
    """Inserts the other store's rows. They replace ours where the expression `newer` is larger."""
    names = [f'"{column.name}"' for column in table.c]
    values = [computed.get(column.name, f'"{column.name}"') for column in table.c]
    conflict = "NOTHING"
    if newer:
        changes = [
            f'"{c.name}" = excluded."{c.name}"' for c in table.c if not (c.primary_key or c.name in computed)
        ]
        is_newer = f"{newer.format('excluded')} > {newer.format(table.name)}"
        conflict = f"UPDATE SET {', '.join(changes)} WHERE {is_newer}"
    return db.exec_driver_sql(
        f"INSERT INTO main.{table.name} ({', '.join(names)}) "
        f"SELECT {', '.join(values)} FROM other.{table.name} WHERE {where} "
        f"ON CONFLICT ({', '.join(column.name for column in table.primary_key)}) DO {conflict}"
    ).rowcount


def _copy_jobs(db: Connection, where: str = "true") -> None:
    last = db.scalar(text("SELECT coalesce(max(number), 0) FROM main.jobs"))
    known = "id IN (SELECT id FROM main.jobs)"
    _copy(db, schema.jobs, f"{where} AND {known}", newer="{0}.updated", number="-number")
    _copy(db, schema.jobs, f"{where} AND NOT {known}", number=f"{last} + row_number() OVER (ORDER BY id)")


def _merge_units(db: Connection) -> None:
    db.exec_driver_sql(
        "CREATE TEMP TABLE fresh AS SELECT theirs.id FROM other.units theirs LEFT JOIN main.units ours USING (id) "
        "WHERE ours.id IS NULL OR theirs.filed > coalesce(ours.filed, 0)"
    )
    db.exec_driver_sql("DELETE FROM main.results WHERE unit IN fresh")
    _copy(db, schema.units, "id IN fresh", newer="coalesce({0}.filed, 0)")
    _copy(db, schema.results, "unit IN fresh")
    db.exec_driver_sql(
        "UPDATE main.units SET current = false WHERE id IN (SELECT id FROM ("
        f"SELECT id, row_number() OVER (PARTITION BY {_SAME_UNIT} ORDER BY filed DESC) AS age "
        "FROM main.units WHERE current) WHERE age > 1)"
    )
