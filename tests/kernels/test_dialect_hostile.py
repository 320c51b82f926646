"""Whatever a source does, it ends in a value or a DialectError, within bounded work and memory."""

import copy
import random
import tracemalloc

import pytest

from tests.kernels.oracle.generator import DEBRIS, Generator
from tests.kernels.oracle.library import our_answer
from wgfarm_kernels.dialect import (
    FUNCTION_NAMES,
    UNDEFINED,
    DialectError,
    compile_expression,
    compile_template,
    limits,
)


def repeated(start, step, then="", times=200):
    return (
        f"{{% set ns = namespace(v={start}) %}}"
        f"{{% for i in range({times}) %}}{{% set ns.v = {step} %}}{{% endfor %}}{then}"
    )


BIG = "{% set s = fill('abcdefgh', 5000) | join %}{% set l = range(5000) %}"
BOMBS = {
    "long range": "{{ range(10 ** 12) }}",
    "range that never advances": "{{ range(2 ** 53, 2 ** 54, 0.5) }}",
    "nested loops": BIG + "{% for i in l %}{% for j in l %}{% endfor %}{% endfor %}",
    "loop filter": BIG + "{% for i in l if -1 in l %}{% endfor %}",
    "long text": BIG + "{% for i in l %}{{ s }}{% endfor %}",
    "endless recursion": "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    "recursion through a default": "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
    "wide recursion": "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n else '' }}{% endmacro %}{{ m(35) }}",
    "doubled string": repeated("'a'", "ns.v ~ ns.v"),
    "doubled list": repeated("[1]", "ns.v + ns.v"),
    "doubled escapes": repeated("'\"'", "ns.v | tojson"),
    "shared list printed": repeated("[1]", "[ns.v, ns.v]", "{{ ns.v }}", 35),
    "shared list compared": repeated("[1]", "[ns.v, ns.v]", "{{ ns.v == 1 }}", 35),
    "shared list copied": repeated("[1]", "[ns.v, ns.v]", "{{ fill(ns.v, 1) | length }}", 35),
    "deep list": repeated("[]", "[ns.v]", "{{ ns.v }}", 10_000),
    "cycle": repeated("0", "ns", "{{ ns }}"),
    "replace": BIG + "{{ s.replace('', s) }}",
    "join": BIG + "{{ l | join(s) }}",
    "indent": "{{ 'a' | indent(10 ** 12) }}",
    "json indent": "{{ [1] | tojson(indent=10 ** 12) }}",
    "fill": "{{ fill(0, 10 ** 12) }}",
    "axes": "{{ reversedAxes(10 ** 12) }}",
    "power": "{{ 9 ** 9 ** 9 ** 9 }}",
    "brackets": "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    "blocks": "{% if a %}" * 5000,
    "nots": "{{ " + "not " * 5000 + "1 }}",
    "sum": "{{ 1" + " + 1" * 5000 + " }}",
    "comparisons": "{{ 1" + " == 1" * 5000 + " }}",
    "source": "a" * (limits.MAX_SOURCE + 1),
}


@pytest.mark.parametrize("name", BOMBS)
def test_bombs_are_refused_in_little_memory(name, monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATE_STEPS", 100_000)
    tracemalloc.start()
    try:
        with pytest.raises(DialectError) as caught:
            compile_template(BOMBS[name]).render({})
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    assert caught.value.line == 1


def test_a_large_honest_template_fits_the_limits():
    source = "{% for i in range(256) %}{% for j in range(128) %}acc{{ i }} += a[{{ i * 128 + j }}u];\n"
    assert compile_template(source + "{% endfor %}{% endfor %}").render({}).count("\n") == 256 * 128


@pytest.mark.parametrize(
    ("start", "step"),
    [([1], "[v, v]"), ([1], "v + v"), ("a", "v ~ v"), ([], "[v]"), ({}, "{'a': v, 'b': v}")],
)
def test_successive_derives_cannot_grow_without_bound(start, step):
    value = start
    with pytest.raises(DialectError):
        for _ in range(50):
            value = compile_expression(step).evaluate({"v": value})
            assert len(repr(value)) < 500_000


def test_numbers_stay_doubles():
    value = 3
    for _ in range(20):
        value = compile_expression("v * v").evaluate({"v": value})
    assert value == float("inf")


@pytest.mark.parametrize("owner", ["''", "[]", "{}", "1", "true", "none", "ceil", "''.upper", "features"])
@pytest.mark.parametrize("name", ["__class__", "__globals__", "call", "format", "append", "update", "real"])
def test_python_attributes_are_out_of_reach(owner, name):
    assert compile_expression(f"({owner}).{name}").evaluate({"features": frozenset()}) is UNDEFINED


def test_garbage_gives_only_dialect_errors_and_leaves_the_scope_alone():
    generator, pick = Generator(seed=4), random.Random(4)
    scope = generator.scope()
    before = copy.deepcopy(scope)
    words = [*DEBRIS, "x", "shapes.A", "1", "'a'", "{% set ", "{% for ", "{% endfor %}", "\0", "\ud800"]
    odd = ["0 / 0", "1 / 0", "5 % 0", "-1 // 0", "-0", "10 ** 308", "ceil", "device.features", "'a'[3]"]
    errors = 0
    for _ in range(1500):
        arguments = [pick.choice([generator.expression(depth=1), pick.choice(odd)]) for _ in range(5)]
        arguments = [pick.choice([text, f"[{text}]"]) for text in arguments[: pick.randint(0, 5)]]
        call = f"{pick.choice([*sorted(FUNCTION_NAMES), 'range', 'namespace'])}({', '.join(arguments)})"
        noise = " ".join(pick.choices(words, k=pick.randint(1, 8)))
        for kind, source in [("template", f"{{{{ {call} }}}}"), ("template", noise), ("expression", noise)]:
            errors += "error" in our_answer({"kind": kind, "source": source, "scope": scope})[0]
    assert errors > 1500
    assert scope == before
