"""The memoised planner against a plain one that evaluates everything, in the runtime's order, every time."""

import gc
import random
from dataclasses import replace

import pytest

from tests.kernels.packages import case, manifest, package, step, variant
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.planning import memo
from wgfarm_kernels.planning.body import Body
from wgfarm_kernels.planning.call import bind
from wgfarm_kernels.planning.device import device_view
from wgfarm_kernels.planning.formula import Fault, Formula

MEMOS = [item for item in gc.get_objects() if type(item) is memo.Memo]
APPLE, NVIDIA = (EXAMPLE_PROFILES[f"example-{name}"] for name in ("apple", "nvidia"))
PROFILES = [APPLE, NVIDIA, replace(APPLE, features=frozenset({"shader-f16"}))]
CASES = [case("a", [8]), case("b", [3, 5], attrs={"k": 2}), case("c", [8], "float16", tunables={"A": 3})]
SPACE = {"A": [1, 2], "B": [1, True]}
ATOMS = [
    "numel(shapes.x)",
    "ranks.y",
    "attrs.get('k', 5)",
    "dtypeBytes(dtypes.T)",
    "tunables.A",
    "tunables['A' if ranks.x == 1 else 'WORKGROUP_SIZE']",
    "(tunables.B ~ '') | length",
    "tunables | length",
    "device.limits.maxStorageBuffersPerShaderStage",
    "device.adapterInfo.vendor | length",
    "device.features.has('subgroups') | int",
    "derive | length",
    "derive.p | default(7)",
    "(q is defined) | int",
    "fill(0, tunables.A % 3 - (ranks.x - 1)) | length",
]


def expression(chance, names):
    return " + ".join(f"({chance.choice(ATOMS + list(names) * 4)})" for _ in range(chance.randint(1, 2)))


def derives(chance, names):
    written = {}
    for name in chance.sample("pqr", chance.randint(0, 3)):
        written[name] = expression(chance, [*names, *written])
    return written


def generated(chance):
    """Few names and atoms, so that different packages often hold the same parts."""
    outer, variants, templates = derives(chance, []), [], {}
    for number in range(3):
        own = derives(chance, outer)
        inner = derives(chance, outer | own)
        names = outer | own | inner
        keys = {
            key: [f"({expression(chance, outer)}) % 3 > 0"]
            for key in ("when", "demoteWhen")
            if chance.random() < 0.6
        }
        if chance.random() < 0.4:
            keys["tunables"] = {chance.choice("AC"): {"default": 2}}
        shown = chance.choice(
            [expression(chance, names), "derive", "env.device.adapterInfo.vendor", "p", "tunables"]
        )
        templates[f"t{number}.wgsl"] = f"{{{{ {shown} }}}}"
        only = step(shader=f"t{number}.wgsl", derive=inner, dispatch={"x": expression(chance, names)})
        variants.append(
            variant(f"v{number}", priority=chance.randrange(2), derive=own, passes=[only], **keys)
        )
    tunables = {name: {"default": chance.choice([1, 4])} for name in ("A", "B", "WORKGROUP_SIZE")}
    content = manifest(*variants, derive=outer, tunables=tunables, attributes={"k": {}})
    return package(content, templates, CASES, space=SPACE)


def plain(built, each, profile, entry, point):
    """None if rejected, "refused" if a manifest derive fails, else (demoted, plan)."""
    for cache in MEMOS:
        cache.clear()
        cache._old.clear()
    call = bind(built.manifest, each)
    common = {name: tunable.default for name, tunable in built.manifest.tunables.items()}
    own = common | {name: tunable.default for name, tunable in entry.tunables.items()}
    callers = each.tunables | {name: value for name, value in point.items() if repr(value) != repr(own[name])}
    derived = {}
    scope = {
        **call.scope,
        "device": device_view(profile).content,
        "tunables": common | callers,
        "derive": derived,
    }
    try:
        for name, text in built.manifest.derive.items():
            scope[name] = derived[name] = Formula(name, text).evaluate(scope)
    except Fault:
        return "refused"
    try:
        if not all(Formula("", text).evaluate(scope) is True for text in entry.when):
            return None
    except Fault:
        return None
    try:
        demoted = any(Formula("", text).evaluate(scope) for text in entry.demote_when)
    except Fault:
        demoted = "rejected"
    return demoted, Body(built.manifest, entry, built.templates).build(
        call, scope | {"tunables": own | callers}
    ).plan


@pytest.mark.parametrize("capacity", [None, 7])
def test_memos_never_change_an_answer(capacity, monkeypatch):
    for each in MEMOS if capacity else ():
        monkeypatch.setattr(each, "capacity", capacity)
    chance, answers = random.Random(capacity), []
    points = [{}, *({"A": a, "B": b} for a in SPACE["A"] for b in SPACE["B"])]
    for built in (generated(chance) for _ in range(25)):
        planner = Planner(built)
        for each, profile in chance.sample([(c, p) for c in built.cases for p in PROFILES], 5):
            try:
                found = {
                    (entry.id, number): planner.candidate(each, profile, entry.id, point)
                    for entry in built.manifest.ranked
                    for number, point in enumerate(points)
                }
                listed = planner.candidates(each, profile)
            except PackageError:
                found = listed = None
            answers.append((built, each, profile, found, listed))

    plans = set()
    for built, each, profile, found, listed in answers:
        defaults = {entry.id: plain(built, each, profile, entry, {}) for entry in built.manifest.ranked}
        assert (found is None) == ("refused" in defaults.values())
        if found is None:
            continue
        order = [
            name for demoted in (False, True) for name, got in defaults.items() if got and got[0] is demoted
        ]
        assert [c.variant for c in listed if c.selected] == order[:1]
        for entry in built.manifest.ranked:
            for number, point in enumerate(points):
                free = {name: value for name, value in point.items() if name not in each.tunables}
                want, got = plain(built, each, profile, entry, free), found[entry.id, number]
                if want != "refused":
                    assert (got and (got.demoted, got.plan)) == (want and (bool(want[0]), want[1]))
                    assert not got or any((c.variant, c.plan) == (got.variant, got.plan) for c in listed)
                    plans.add(got and got.plan)
    assert len(plans) > 100


def test_a_memo_keeps_what_is_in_use_and_drops_the_rest():
    cache = memo.Memo(10)
    cache.put("used", 0)
    for number in range(100):
        cache.put(number, number)
        assert cache["used"] == 0 and len(cache) <= 10
    assert cache[0] is memo.MISSING
