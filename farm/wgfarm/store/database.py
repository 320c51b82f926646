"""Opening a store: transactions, format versions, and SQLite's errors in plain words."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from wgfarm.store.schema import VERSION
from wgfarm_kernels.errors import WgfarmError

APPLICATION_ID = int.from_bytes(b"wgfm")
LOCK_WAIT_S = 30.0

_CAUSES = {
    sqlite3.SQLITE_BUSY: "another program has kept the store locked for writing; close it and try again",
    sqlite3.SQLITE_FULL: "the disk is full; free some space, then `wgfarm resume`",
    sqlite3.SQLITE_IOERR: "the disk failed to read or write (is it full?); mend that, then `wgfarm resume`",
    sqlite3.SQLITE_CORRUPT: "the store is damaged; restore a copy, or try `.recover` in the sqlite3 shell",
    sqlite3.SQLITE_NOTADB: "not a wgfarm store, or a damaged one",
    sqlite3.SQLITE_CANTOPEN: "cannot open the store; check that its folder exists and can be written",
    sqlite3.SQLITE_READONLY: "the store or its folder is read-only",
}


class StoreError(WgfarmError):
    """The store cannot be read or written."""


class Store:
    """A store file, made or upgraded on opening. In WAL mode, readers and the writer never wait for each other."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._engine = create_engine(
            URL.create("sqlite", database=str(self.path)),
            connect_args={"timeout": LOCK_WAIT_S, "isolation_level": None},
        )
        event.listen(self._engine, "connect", _configure)
        with self.read() as db:
            version = self._version(db)
        if version != VERSION:
            self._upgrade()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view of the store."""
        with self.connect() as db:
            db.exec_driver_sql("BEGIN")
            yield db

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All or nothing. The write lock is taken first, since a reader that asks for it later cannot wait."""
        with self.connect() as db:
            db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db
            db.commit()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection outside any transaction."""
        try:
            with self._engine.connect() as db:
                yield db
        except DBAPIError as error:
            cause = _CAUSES.get(getattr(error.orig, "sqlite_errorcode", 0) & 0xFF)
            if cause is None:
                raise
            raise StoreError(f"{self.path}: {cause}") from error

    def _version(self, db: Connection) -> str | None:
        if not db.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
            return None
        if db.exec_driver_sql("PRAGMA application_id").scalar() != APPLICATION_ID:
            raise StoreError(f"{self.path}: an SQLite file of another program, not a wgfarm store")
        return str(db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar())

    def _upgrade(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", "wgfarm.store:migrations")
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.write() as db:
            version = self._version(db)
            if version is not None and version not in known:
                raise StoreError(
                    f"{self.path}: written by a newer wgfarm (store format {version}; this one reads up to "
                    f"{VERSION}); upgrade wgfarm"
                )
            db.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
            config.attributes["connection"] = db
            command.upgrade(config, "head")
        with self.connect() as db:
            db.exec_driver_sql("PRAGMA journal_mode = WAL")


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = NORMAL")
    # SQLite's own is a build option.
    connection.create_function("ln", 1, lambda x: x and math.log(x), deterministic=True)
