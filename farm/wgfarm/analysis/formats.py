"""Tables as CSV and JUnit XML, with packages' text kept as text."""

import csv
import json
import re
from collections import defaultdict
from typing import IO, Any
from xml.etree import ElementTree

from wgfarm.analysis.rows import Rows, label

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_csv(rows: Rows, file: IO[str]) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def cell(value: object) -> object:
        if isinstance(value, dict | list):
            return json.dumps(value)
        return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@") else value

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(rows.columns)
    writer.writerows(map(cell, row) for row in rows.values)


def junit(results: Rows, unfinished: str) -> bytes:
    """A suite for each package and device, with a test for each candidate and case. Unverified is skipped."""
    suites: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for row in results.records():
        suites[row["package"], row["device"]].append(row)
    root = ElementTree.Element("testsuites")
    for (package, device), rows in suites.items():
        suite = _element(root, "testsuite", name=f"{package} on {device}")
        for row in rows:
            name = (
                f"{row['kind']}/{row['case']} {label(row['variant'], row['tunables'], row['mask'])}".strip()
            )
            test = _element(suite, "testcase", classname=f"{package} on {device}", name=name)
            if row["faulty"]:
                _element(test, "failure", type=row["status"], message=row["reason"])
            elif row["status"] != "pass":
                _element(test, "skipped", message=f"{row['status']}: {row['reason']}")
    if unfinished:
        test = _element(
            _element(root, "testsuite", name="wgfarm"), "testcase", classname="wgfarm", name="job"
        )
        _element(test, "error", message=unfinished)
    for suite in root:
        for count, path in (
            ("tests", "*"),
            ("failures", "*/failure"),
            ("errors", "*/error"),
            ("skipped", "*/skipped"),
        ):
            suite.set(count, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _element(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _NOT_XML.sub("\ufffd", v) for k, v in attributes.items()})
