"""The Tune page's edits: recommendations to tick, and settings to change by hand."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import streamlit as st

from wgfarm import WgfarmError
from wgfarm.analysis.workbench import Workbench
from wgfarm.recommend import Advice, Change, Recommendation
from wgfarm_dashboard import markup, site, words
from wgfarm_dashboard.markup import badge, join, small, tag
from wgfarm_kernels.edits import Edit

EVIDENCE_ROWS = 40


def recommended(advice: Advice) -> list[Edit]:
    """Those that are ticked. The URL lists the others."""
    if not advice.recommendations:
        markup.notice("The evidence supports no edit.")
    skipped = st.query_params.get_all("skip")

    def write() -> None:
        st.query_params["skip"] = [
            r.id for r in advice.recommendations if not st.session_state[f"tick {r.id}"]
        ]

    for number, found in enumerate(advice.recommendations, 1):
        with st.container(border=True, gap="xsmall"):
            with st.container(horizontal=True, wrap=False):
                key = f"tick {found.id}"
                st.session_state[key] = found.id not in skipped
                st.checkbox(f"Apply edit {number}", key=key, on_change=write, label_visibility="collapsed")
                _summary(found)
            with st.expander(
                "Evidence and diff", key=f"evidence {found.id}", on_change="rerun", type="compact"
            ) as more:
                if more.open:
                    _evidence([*found.fixes, *found.losses, *found.gains])
                    show_diff(found.diff)
    return [found.edit for found in advice.recommendations if found.id not in skipped]


def show_diff(diff: str) -> None:
    st.code(diff, language="diff", wrap_lines=True, height=380 if diff.count("\n") > 16 else "content")


def _summary(found: Recommendation) -> None:
    def own(changes: Sequence[Change]) -> int:
        return sum(not change.mask for change in changes)

    counts = [f"{own(found.fixes)} repaired"] * bool(found.fixes)
    counts += [f"{own(found.gains)} faster", f"{own(found.losses)} slower"]
    facts = [f"Cases on all devices: {', '.join(counts)}"]
    facts += [f"{found.confidence} confidence"]
    if found.held_out_gain is not None:
        facts.append(f"{words.gain(found.held_out_gain)} on held-out cases")
    effect = badge("repair" if found.fixes else words.gain(found.gain), strong=True)
    markup.show(tag("b", found.title), " ", effect, small(" · ".join(facts)))


def _evidence(changes: Sequence[Change]) -> None:
    names = site.device_names()
    own = set(changes)
    changes = [change for change in changes if not change.mask or replace(change, mask="") not in own]
    rows = [
        (
            join(change.case, small(names.inline(change.device), change.mask and f", {change.mask} mask")),
            join(words.micros(change.before_us), small(change.before)),
            join(words.micros(change.after_us), small(change.after)),
            change.verdict,
        )
        for change in changes[:EVIDENCE_ROWS]
    ]
    markup.table(["Case", "Before", "After", "Verdict"], rows, short=True)
    if len(changes) > EVIDENCE_ROWS:
        markup.remark(f"The first {EVIDENCE_ROWS} of {len(changes):,}: repairs, then losses, then gains.")


def by_hand(bench: Workbench) -> list[Edit]:
    """Changes to any number of variants. They last as long as the tab is open."""
    revision, scopes = bench.study.package.revision, bench.scopes()
    made: dict[tuple[str, str], dict[str, Any]] = st.session_state.setdefault(f"by hand {revision}", {})
    markup.heading("By hand", "Change a variant's priority or tunables. The prediction follows at once.")
    with st.container(horizontal=True):
        variant = st.selectbox("Variant", [own.id for own in bench.study.package.manifest.ranked])
        scope = st.selectbox("For", list(scopes))
    old = bench.settings(variant)
    kept = made.get((variant, scope), {"priority": old.priority, "tunables": old.defaults, "undemote": False})

    def seeded(name: str, value: object) -> str:
        key = f"hand {json.dumps([revision, variant, scope, name])}"
        st.session_state.setdefault(key, value)
        return key

    with st.container(horizontal=True):
        priority = st.number_input(
            "Priority", step=1.0, format="%g", key=seeded("", float(kept["priority"])), width=150
        )
        # The format allows only letters, digits and underscores in a tunable's name.
        texts = {
            name: st.selectbox(
                f"`{name}`",
                list(map(json.dumps, old.known[name])),
                accept_new_options=True,
                key=seeded(name, json.dumps(value)),
                width=170,
            )
            for name, value in kept["tunables"].items()
        }
    undemote = old.demotable and st.checkbox(
        "Ignore its demotions", key=seeded("no demotions", kept["undemote"])
    )
    with markup.problems():
        tunables = {name: _parsed(name, text) for name, text in texts.items()}
        wanted: dict[str, Any] = {"priority": priority, "tunables": tunables, "undemote": undemote}
        bench.by_hand(variant, scopes[scope], **wanted)
        made[variant, scope] = wanted
    found = [
        edit
        for (name, where), own in made.items()
        if where in scopes
        for edit in bench.by_hand(name, scopes[where], **own)
    ]
    if found:
        markup.show(*(tag("div", tag("b", edit.title)) for edit in found))
        st.button("Undo changes by hand", icon=":material/undo:", on_click=_forget, args=(made,))
    return found


def _parsed(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise WgfarmError(f'{name}: write a number, true, false or a "quoted string", not {text}') from None


def _forget(made: dict[tuple[str, str], dict[str, Any]]) -> None:
    made.clear()
    for key in [key for key in st.session_state if str(key).startswith("hand ")]:
        del st.session_state[key]
