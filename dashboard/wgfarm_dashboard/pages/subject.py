"""The filters that the views of the Compare page share."""

import glob
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from wgfarm_dashboard import filters, markup, site, words
from wgfarm_dashboard.site import Row

# By the name of the quantity: its column, and its unit.
QUANTITIES = {
    "Time": ("median_us", "µs"),
    "GB/s": ("gb_per_s", "GB/s"),
    "GFLOP/s": ("gflop_per_s", "GFLOP/s"),
}


class Subject:
    """A package. Each method that chooses something adds its widget to `bar`."""

    def __init__(self, package: str, bar: DeltaGenerator) -> None:
        self.package, self.bar = package, bar

    @cached_property
    def benches(self) -> pd.DataFrame:
        """The bench rows of `Farm.cases`. If there are none, the page ends here."""
        cases = site.read(site.farm().cases, self.package)
        benches = cases[cases["kind"] == "bench"]
        if benches.empty:
            self.stop("No benchmark of this package has run yet. Launch a job that times it.")
        return benches

    @cached_property
    def names(self) -> words.DeviceNames:
        return site.device_names()

    @cached_property
    def devices(self) -> list[str]:
        found = self.benches["device"]
        return self.names.ordered(found)

    def stop(self, reason: str) -> None:
        markup.notice(reason)
        st.stop()

    def choose_device(self) -> str:
        devices = self.devices
        with self.bar:
            return filters.choose("Device", "device", devices, self.names.text)

    def choose_case(self) -> str:
        """At first, the least efficient one on the device in the URL, or on the first device."""
        benches, wanted = self.benches, st.query_params.get("device")
        own = benches[benches["device"] == (wanted if wanted in self.devices else self.devices[0])]
        worst = own.sort_values("efficiency")["case"].iloc[0]
        with self.bar:
            return filters.choose("Case", "case", sorted(set(benches["case"])), default=worst)

    def choose_quantity(self) -> str:
        declared = {"Time": True, "GB/s": self.benches["bytes"].any(), "GFLOP/s": self.benches["flops"].any()}
        offered = [name for name in QUANTITIES if declared[name]]
        with self.bar:
            return filters.switch("Quantity", "quantity", offered) if len(offered) > 1 else "Time"

    def read(
        self,
        table: Callable[..., pd.DataFrame],
        *arguments: Any,
        case: str = "",
        device: str = "",
        **options: Any,
    ) -> list[Row]:
        where = {
            "cases": [glob.escape(f"bench/{case}")] * bool(case),
            "devices": [glob.escape(device)] * bool(device),
        }
        found = site.rows(site.read(table, self.package, *arguments, **where, **options))
        return [row for row in found if case in ("", row.case)]

    def explain_method(self, rows: list[Row]) -> None:
        cache, _, calls = rows[0].method.partition("/")
        batching = "batched calls" if calls == "auto" else f"{calls} calls a sample"
        hosts = self.names.ordered(row.device for row in rows if row.clock == "host")
        clock = f" By the host's clock on {', '.join(map(self.names.text, hosts))}." if hosts else ""
        markup.remark(f"Medians for one call; {cache} cache, {batching}.{clock}")
