"""Devices in the store, and where they were seen."""

import time
from typing import Literal

from sqlalchemy import ColumnElement, Connection, case, exists, select
from sqlalchemy.dialects.sqlite import insert

from wgfarm.store.schema import batches, devices, seats
from wgfarm_agents.protocol import Device, Seat

SeatState = Literal["idle", "busy", "left", "set aside"]


def save_seat(
    db: Connection, host: str, seat: Seat, state: SeatState = "idle", job: str | None = None, reason: str = ""
) -> None:
    """Without a job, this only says that the seat is there, and leaves it busy if it is."""
    device = seat.device
    db.execute(
        insert(devices).on_conflict_do_nothing(),
        {"id": device.key, "name": device.name, "software": device.software, "spec": device.to_json()},
    )
    seen = {"seen": time.time()}
    doing = seen | {"job": job, "state": state, "reason": reason}
    back = seen | {"state": case((seats.c.state == "busy", "busy"), else_="idle"), "reason": ""}
    db.execute(
        insert(seats).on_conflict_do_update(index_elements=seats.primary_key, set_=doing if job else back),
        {"device": device.key, "host": host, "card": seat.card} | doing,
    )


def load_devices(db: Connection, *conditions: ColumnElement[bool]) -> list[Device]:
    query = select(devices.c.spec).where(*conditions).order_by(devices.c.name)
    return [Device.from_json(spec) for spec in db.scalars(query)]


def seen_since(moment: float) -> ColumnElement[bool]:
    return devices.c.id.in_(select(seats.c.device).where(seats.c.seen >= moment))


def measured() -> ColumnElement[bool]:
    return exists().where(batches.c.device == devices.c.id)
