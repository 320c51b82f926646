"""Commands about hosts: their devices, the farm that joins them, their stores, and the dashboard."""

from pathlib import Path
from typing import Annotated

from typer import Argument, FileText, Option

from wgfarm.cli import options as o
from wgfarm.cli.output import say, show, show_json, show_table


def devices(
    software: o.Software = False,
    address: o.Address = None,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """List the devices of this host, or of its farm. --json has their whole profiles."""
    from wgfarm.analysis.progress import fleet
    from wgfarm.jobs.control import survey

    store = o.open_store(db, create=True)
    since = survey(store, address, software, say)
    with store.read() as connection:
        seats = fleet(connection, since).records()
    if as_json:
        return show_json(seats)
    columns = ("device", "host", "card", "state", "backend", "driver")
    rows = [(*(seat[column] for column in columns), ", ".join(seat["profile"]["features"])) for seat in seats]
    return show_table((*columns, "features"), rows)


def head(
    listen: Annotated[
        str | None, Option(metavar="IP", help="The address by which hosts reach this one.")
    ] = None,
    port: Annotated[int, Option(min=1, max=65535)] = 6379,
    as_json: o.AsJson = False,
) -> None:
    """Start a farm with this host as its head. Runs here then use all its hosts."""
    from wgfarm.cluster.membership import start_head

    member = start_head(listen, port)
    command = f"wgfarm join {member.address} --token-file token"
    if as_json:
        return show_json({"address": member.address, "token_file": str(member.token), "join": command})
    show(
        f"The farm is up. Copy its secret token, {member.token}, to each host, and run there:\n\n  {command}\n"
    )
    return show("Traffic between hosts is not encrypted; use a network that you trust, or a VPN.")


def join(
    address: Annotated[str, Argument(metavar="HOST:PORT", help="As `wgfarm head` printed it.")],
    token_file: Annotated[
        FileText,
        Option(metavar="FILE", encoding="utf-8-sig", errors="replace", help="The head's token; - is stdin."),
    ],
) -> None:
    """Lend this host's GPUs to a farm."""
    from wgfarm.cluster import membership

    show(f"This host, {membership.join(address, token_file.read()).ip}, is in the farm at {address}.")


def stop() -> None:
    """End what `head` or `join` started on this host."""
    from wgfarm.cluster import membership

    member = membership.stop()
    show(f"This host has left the farm at {member.address}." if member else "This host is in no farm.")


def merge(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Stores to take in. They are not changed.")
    ],
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Take in the stores of hosts that ran alone."""
    from wgfarm.store.merge import merge_file

    store = o.open_store(db, create=True)
    added = [{"file": str(file), **merge_file(store, file)} for file in files]
    if as_json:
        return show_json(added)
    return show_table(("file", "new jobs", "new measurements"), [list(row.values()) for row in added])


def dashboard(
    port: Annotated[int, Option(min=1, max=65535)] = 8501,
    listen: Annotated[
        str,
        Option(metavar="IP", help="On any address but loopback, read-only unless WGFARM_PASSWORD is set."),
    ] = "127.0.0.1",
    db: o.Db = o.DEFAULT_DB,
) -> None:
    """Serve the web pages."""
    import runpy
    import sys

    store = o.open_store(db, create=True)
    store.close()
    # By name, since the dashboard stands above this package.
    sys.argv = ["wgfarm dashboard", str(store.path), listen, str(port)]
    runpy.run_module("wgfarm_dashboard", run_name="__main__")
