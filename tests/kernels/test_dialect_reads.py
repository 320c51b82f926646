"""`reads` covers all that a source depends on, and little more."""

import pytest

from tests.kernels.oracle.generator import Generator
from tests.kernels.oracle.library import compiled, our_answer
from wgfarm_kernels.dialect import compile_template


def blend(ours, other, paths):
    """A value that agrees with `ours` on the paths, and with `other` wherever it can."""
    if () in paths:
        return ours
    if not paths:
        return other
    if isinstance(ours, frozenset):
        asked = {path[0] for path in paths}
        return (ours & asked) | (other - asked)
    if not isinstance(ours, dict):
        return ours
    return {key: blend(ours[key], other[key], {p[1:] for p in paths if p[0] == key}) for key in ours}


def test_a_result_never_depends_on_what_is_not_listed():
    generator, changed = Generator(seed=3), 0
    for _ in range(1000):
        question = generator.question()
        answer, _ = our_answer(question)
        if answer == {"error": "syntax"}:
            continue
        for _ in range(3):
            other = generator.scope()
            scope = blend(question["scope"], other, compiled(question).reads)
            assert our_answer(question | {"scope": scope})[0] == answer, question
        changed += our_answer(question | {"scope": other})[0] != answer
    assert changed > 200


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ("{{ t.X + t['Y'] + ceil(shapes.A[0]) }}", "t.X t.Y shapes.A"),
        ("{{ t[key].Z }}{{ t.X }}", "t key"),
        ("{{ shapes.A.length }}{{ attrs.get('a') }}{{ s.upper() }}", "shapes.A attrs s"),
        ("{{ device.features.has('a') }}{{ f16Ok(T) }}", "device.features.a device.features.shader-f16 T"),
        ("{{ device.features.has(name) }}", "device.features name"),
        ("{% set check = f16Ok %}", "device.features.shader-f16"),
        ("{{ env.device.limits.a }}", "env.device.limits.a device.limits.a"),
        ("{% set e = env %}", "env device"),
        ("{% set a = 1 %}{% set b = b %}{{ a.x }}{{ b }}", "b"),
        ("{% if c %}{% set a, b = 1, 2 %}{% else %}{% set b = 2 %}{% endif %}{{ a }}{{ b }}", "a c"),
        ("{% for i in range(2) if i %}{{ loop.last }}{% set a = i %}{% endfor %}{{ a }}", "a"),
        ("{% for i in [] %}{% else %}{{ i }}{% endfor %}", "i"),
        ("{% set a = 1 %}{% macro m(p, q=d) %}{{ a }}{{ p }}{{ b }}{% endmacro %}{% set b = 1 %}", "b d"),
        ("{% for a in [1] %}{% macro m() %}{{ a }}{% endmacro %}{% set ns.m = m %}{% endfor %}", "a ns"),
    ],
)
def test_reads_are_as_exact_as_the_text_allows(source, paths):
    assert compile_template(source).reads == {tuple(path.split(".")) for path in paths.split()}
