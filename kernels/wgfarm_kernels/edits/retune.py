"""Give a variant tunable values of its own, so that it acts as if a caller had passed them.

A variant's tunables take effect only after selection. Its guards and the manifest's derives would go on
seeing the old values, so both are restated.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from wgfarm_kernels.dialect import DialectError, compile_expression
from wgfarm_kernels.edits import expressions
from wgfarm_kernels.edits.draft import Draft, Json, Value, declared, derives, put, refusal, unused
from wgfarm_kernels.edits.expressions import literal, tunable

_LONGEST_CLAUSE = 4000


def retune(draft: Draft, variant: Json, values: Mapping[str, Value]) -> None:
    current = declared(draft.json) | declared(variant)
    for name in values.keys() - current.keys():
        raise refusal("tunables", f"the variant has no tunable {name!r}")
    changed = {name: value for name, value in values.items() if value != current[name]}
    if not changed:
        return
    _restate_guards(draft, variant, changed)
    _restate_derives(draft, variant, changed)
    own = variant.get("tunables", {})
    put(variant, "tunables", own | {name: own.get(name, {}) | {"default": v} for name, v in changed.items()})


def _restate_guards(draft: Draft, variant: Json, changed: Mapping[str, Value]) -> None:
    """Write the new values into the clauses. An error there rejects one variant; in a derive, every call."""
    outer = derives(draft.json)
    constants = {tunable(name): literal(value) for name, value in changed.items()}
    stale = set(expressions.dependents(outer, constants))

    @cache
    def expand(reference: str) -> str | None:
        if reference not in stale:
            return constants.get(reference)
        stale.remove(reference)  # a derive cannot see itself
        return expressions.operand(restate(outer[reference]))

    def restate(value: Any) -> Any:
        text = expressions.substitute(value, expand)
        if len(str(text)) > _LONGEST_CLAUSE:
            raise refusal("when", f"a restated clause would be longer than {_LONGEST_CLAUSE} characters")
        return text

    def clause(text: str) -> Any:
        whole = outer.get(text)
        return restate(whole if isinstance(whole, str) and restate(text) != text else text)

    shared = [clause(text) for text in draft.json.get("when", ()) if clause(text) != text]
    own = [clause(text) for text in variant.get("when", ())]
    put(variant, "when", [text for text in (*shared, *own) if not _always_holds(text)])
    put(variant, "demoteWhen", [clause(text) for text in variant.get("demoteWhen", ())])


def _always_holds(clause: str) -> bool:
    try:
        expression = compile_expression(clause)
        return not expression.reads and expression.evaluate({}) is True
    except DialectError:
        return False


def _restate_derives(draft: Draft, variant: Json, changed: Mapping[str, Value]) -> None:
    """Repeat, ahead of the variant's own, the manifest derives that it uses and that read a new value."""
    outer = derives(draft.json)
    own = {name: v for name, v in variant.get("derive", {}).items() if outer.get(name) != v}
    bindings = draft.json.get("bindings", {})
    used = [variant["passes"], variant.get("intermediates", []), variant.get("derive", {})]
    used += [bindings[name] for name in expressions.strings(used) if name in bindings]
    words = set(re.findall(r"\w+", " ".join(expressions.strings(used)))) | draft.template_words(variant)
    needed = expressions.sources(outer, words)
    stale = [name for name in expressions.dependents(outer, map(tunable, changed)) if name in needed]
    if not stale:
        return
    # A key can occur once, so a derive that the variant overwrites is restated under another name.
    aliases = {
        name: unused(f"{name}Base", words | outer.keys() | own.keys()) for name in stale if name in own
    }
    # The manifest's derives never saw the variant's earlier overrides.
    shared = declared(draft.json)
    unseen = (declared(variant).keys() & shared.keys()) - changed.keys()
    hidden = {tunable(name): literal(shared[name]) for name in unseen}
    restated = {}
    for name, value in outer.items():
        if name in stale:
            restated[aliases.get(name, name)] = expressions.substitute(value, (aliases | hidden).get)
        elif name in variant.get("derive", {}) and name not in own:
            restated[name] = value
    for name, value in own.items():
        restated[name] = value if name == "$comment" else expressions.substitute(value, aliases.get)
        aliases.pop(name, None)
    put(variant, "derive", restated)
