"""The tables. Every key is unique across stores, so that merging is a union."""

import secrets
import time

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

# The newest revision in `migrations/versions`.
VERSION = "1"

metadata = MetaData()


def new_id() -> str:
    """A key that no other store has, and that sorts by time."""
    return f"{time.time_ns() // 1000:013x}{secrets.token_hex(6)}"


blobs = Table(
    "blobs",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("deflated", LargeBinary, nullable=False),
)

# A package's files as they were run. `last_job` and `method` are those of the newest job with results.
revisions = Table(
    "revisions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("package", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("files", JSON, nullable=False),
    Column("last_job", Text, nullable=False),
    Column("method", Text, nullable=False),
)

devices = Table(
    "devices",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("software", Boolean, nullable=False),
    Column("spec", JSON, nullable=False),
)

# Where each device was last seen, and what it was doing for which job.
seats = Table(
    "seats",
    metadata,
    Column("device", ForeignKey("devices.id"), primary_key=True),
    Column("host", Text, primary_key=True),
    Column("card", Text, primary_key=True),
    Column("seen", Float, nullable=False),
    Column("job", Text),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
)

# `number` is what users type, and holds in this store only. `driver` names the process that runs the job,
# `started` is when that began to work, and `seconds` is the time that earlier drivers worked.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("number", Integer, nullable=False, unique=True),
    Column("spec", JSON, nullable=False),
    Column("state", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("driver", JSON),
    Column("created", Float, nullable=False),
    Column("started", Float),
    Column("seconds", Float, nullable=False),
    Column("updated", Float, nullable=False),
)

# Plans that one card measured side by side. Batches and their measurements are only ever appended.
batches = Table(
    "batches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job", ForeignKey("jobs.id"), nullable=False, index=True),
    Column("device", ForeignKey("devices.id"), nullable=False),
    Column("host", Text, nullable=False),
    Column("card", Text, nullable=False),
    Column("data_key", Text, nullable=False),
    Column("check_key", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("timeout_s", Float, nullable=False),
    Column("plans", Integer, nullable=False),
    Column("began", Float, nullable=False),
    Column("ended", Float, nullable=False),
    Column("sampling_s", Float, nullable=False),
    Index("ix_batches_lookup", "device", "data_key", "check_key"),
)

# A verdict, and its timing if it has one. Times are in microseconds; `samples` are little-endian doubles.
measurements = Table(
    "measurements",
    metadata,
    Column("batch", ForeignKey("batches.id"), primary_key=True),
    Column("plan", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("differences", Text),
    Column("median", Float),
    Column("low", Float),
    Column("high", Float),
    Column("sentinel", Float),
    Column("sentinel_low", Float),
    Column("sentinel_high", Float),
    Column("clock", Text),
    Column("calls", Integer),
    Column("samples", LargeBinary),
)

# One case on one device in one job. Tests have the method "". A unit is `filed`, with a summary and results, when
# it is `finished` or is cut short with a finding. `current` marks the last one filed for a revision, device, case
# and method.
units = Table(
    "units",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job", ForeignKey("jobs.id"), nullable=False),
    Column("revision", ForeignKey("revisions.id"), nullable=False),
    Column("device", ForeignKey("devices.id"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("case", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("finished", Float),
    Column("current", Boolean, nullable=False),
    Column("preset", Text),
    Column("data_key", Text),
    Column("substitute_inputs", Boolean),
    Column("elements", Float),
    Column("bytes", Float),
    Column("flops", Float),
    Column("candidates", Integer),
    Column("space", Float),
    Column("failures", Integer),
    Column("selected", Text),
    Column("selected_status", Text),
    Column("selected_plan", Text),
    Column("selected_batch", Text),
    Column("best", Text),
    Column("best_tunables", Text),
    Column("best_us", Float),
    Column("efficiency", Float),
    Column("broken", Boolean),
    Column("filed", Float),
    Index("ix_units_job", "job", "device", "finished", "filed"),
    Index("ix_units_case", "revision", "device", "kind", "case", "method"),
)

# A unit's candidates: the names under which its plans were reached. `batch` leads to the measurement.
# `mask` is set on plans that only a mask reaches, and `extra` on values from outside the declared space.
# `faulty` marks findings: a failure, a dispute between unverified plans, a broken selection, a faulty case.
results = Table(
    "results",
    metadata,
    Column("unit", ForeignKey("units.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("variant", Text, nullable=False),
    Column("tunables", Text, nullable=False),
    Column("mask", Text, nullable=False),
    Column("extra", Boolean, nullable=False),
    Column("demoted", Boolean, nullable=False),
    Column("superseded", Boolean, nullable=False),
    Column("selected", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    Column("faulty", Boolean, nullable=False),
    Column("reason", Text, nullable=False),
    Column("plan", Text),
    Column("batch", Text),
    sqlite_with_rowid=False,
)
