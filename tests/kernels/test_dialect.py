"""Values, functions, names and errors, without Node."""

import json
import math
import struct

import pytest

from wgfarm_kernels.dialect import (
    FUNCTION_NAMES,
    UNDEFINED,
    DialectError,
    compile_expression,
    compile_template,
    retag,
)

SCOPE = {"s": [2, 3, 4], "attrs": {"a": None}, "device": {"features": frozenset({"subgroups"})}}
FUNCTIONS = {
    "[ceil(1.2), floor(-1.2), ceil(1 / 0), floor(none)]": [2, -2, math.inf, math.nan],
    "[min(3, 2.5, 4), max(1, 2), max(1, attrs.b), min()]": [2.5, 2, math.nan, math.inf],
    "[pow(2, 10), pow(-8, 0.5), pow(0, -1), pow(10, 400)]": [1024, math.nan, math.inf, math.inf],
    "[ceilDiv(7, 2), ceilDiv(1, 0.3), ceilDiv(1, 0), ceilDiv(-7, 2)]": [4, 4, math.inf, -3],
    "[pow2ceil(0), pow2ceil(4), pow2ceil(4.5), log2ceil(1), log2ceil(9)]": [1, 4, 8, 0, 4],
    "[numel(s), numel([]), numel([0.5, 4]), numel([2 ** 53, 2 ** 53, 0])]": [24, 1, 2, 0],
    "[dim(s, -1), dim(s, 4), dim([], 0), dim(s, 0.5)]": [4, 3, None, None],
    "[outer(s, -1), inner(s, 0), rows(s, 1), outer([], 1), inner([], 1), rows([], 1)]": [6, 12, 8, 1, 1, 1],
    "[prefix(s, 2), prefix(s, -1), suffix(s, 1), suffix(s, -1)]": [[2, 3], [], [3, 4], [2, 3, 4]],
    "[fill(1, 2), reversedAxes(3)]": [[1, 1], [2, 1, 0]],
    "[moveAxis(s, 0, -1), permuteShape(s, [-1, 0, 1])]": [[3, 4, 2], [4, 2, 3]],
    "[broadcastShape([3, 1], s), broadcastShape([0], [1])]": [[2, 3, 4], [0]],
    "[matmulShape(s, [4, 5]), matmulShape([3], s), matmulShape(s, [4])]": [[2, 3, 5], [2, 4], [2, 3]],
    "[broadcastable([3, 1], s), broadcastable(s, [3, 1]), broadcastable([1], [])]": [True, False, False],
    "[sameShape(s, [2, 3, 4.0]), sameShape([1], [true]), sameShape(s, [2])]": [True, False, False],
    "[hasAxis([-1], 2, 3), hasAxis([0], 0, 0)]": [True, False],
    "[axisValue([7, 8], [0, -1], 2, 3, 9), axisValue([7], [0, -1], 2, 3, 9)]": [8, 9],
    "[isUniqueIntList([0, -2], -2, 2), isUniqueIntList([0, -2], -2, 2, 2)]": [True, False],
    "[isUniqueIntList([2], 0, 2), isUniqueIntList(attrs.b, 0, 2)]": [False, False],
    "[has(attrs, 'a'), has(attrs, 'items'), has(attrs.b, 'a')]": [True, False, False],
    "[pick([[0, 1], [[], 2]], 3), pick([], 3), pick([])]": [2, 3, None],
    "[dtypeBytes('f16'), dtypeBytes('int8'), dtypeBytes('vec2<u32>'), onnxDtypeCode('bool')]": [2, 4, 8, 9],
    "[f16Ok('f16'), f16Ok('float16'), f16Ok('f32'), f16Ok(attrs.b)]": [False, False, True, True],
}


def evaluate(source, scope=SCOPE):
    return compile_expression(source).evaluate(scope)


@pytest.mark.parametrize(("source", "expected"), FUNCTIONS.items())
def test_functions_give_the_formats_values(source, expected):
    assert repr(evaluate(source)) == repr(expected)
    as_json = evaluate(f"{source} | tojson")
    assert compile_template(f"{{{{ {source} | tojson }}}}").render(SCOPE) == as_json


def test_every_function_is_tested():
    assert all(any(f"{name}(" in source for source in FUNCTIONS) for name in FUNCTION_NAMES)


@pytest.mark.parametrize(
    "source",
    [
        *["numel(attrs.b)", "dim(none, 0)", "fill(1, -1)", "moveAxis(s, 3, 0)", "permuteShape(s, [0, 0, 1])"],
        *["broadcastShape([2], [3])", "matmulShape(s, s)", "matmulShape([], s)", "pick([[1]], 0)"],
        *["onnxDtypeCode('f32')", "dtypeBytes('float64')", "range(3)", "3 > 2 > 1", "s[2 / 2]", "min"],
    ],
)
def test_what_the_runtime_cannot_evaluate_is_an_error(source):
    with pytest.raises(DialectError):
        evaluate(source)


@pytest.mark.parametrize(
    "source",
    [
        *["{{ 1e3 }}", "{{ 0x10 }}", "{{ 1_0 }}", "{{ (1,) }}", "{{ () }}", "{{ 1, 2 }}", "{{ a[] }}"],
        *["{{ a[1, 2] }}", r"{{ '\x41' }}", "{{ é }}", "{{ a is eq 1 }}", "{{ a is defined | int }}"],
        *["{{ a if b if c }}", "{{ f(not=1) }}", "{% if a: %}{% endif %}"],
        *["{%+ if a %}{% endif %}", "{% raw %}{% endraw %}"],
        *["{% include 'a' %}", "{% import 'a' as b %}", "{% with a = 1 %}{% endwith %}", "{% print 1 %}"],
        *["{% for a in b recursive %}{% endfor %}", "{% filter upper | trim %}{% endfilter %}"],
        *["{% macro m(a, a) %}{% endmacro %}", "{% set a = 1, %}", "{% block a %}{% endblock %}"],
    ],
)
def test_jinja2_syntax_that_browsers_refuse_is_refused(source):
    with pytest.raises(DialectError):
        compile_template(source)


def test_an_unknown_name_is_an_error_even_where_it_is_not_reached():
    with pytest.raises(DialectError, match="unknown name 'typo'"):
        evaluate("1 if true else typo")
    assert evaluate("typo is not defined") is True
    assert compile_expression("a is defined and a + ceil(b.c) and d is undefined").names == {"a", "b"}


def test_a_result_is_tagged_by_value_and_a_template_keeps_the_tag():
    assert repr(evaluate("[32 / 4, {'a': 1.0}, 0.5]")) == "[8, {'a': 1}, 0.5]"
    assert compile_template("{{ 32 / 4 }} {{ x }} {{ ceil(1.5) }}").render({"x": 1.0}) == "8.0 1 2"
    assert retag(2**53 + 1) == 2**53
    assert retag(10**400) == math.inf


def test_negative_zero_is_an_integer_that_keeps_its_sign():
    zero = evaluate("-x", {"x": 0})
    assert isinstance(zero, int)
    assert (str(zero), json.dumps(zero)) == ("0", "0")
    assert struct.pack("<f", zero) == struct.pack("<f", retag(-0.0)) == struct.pack("<f", -0.0)


def test_the_end_of_an_empty_list_is_undefined_in_a_derive():
    assert evaluate("[] | last if true else 1") is UNDEFINED


def test_lists_that_only_python_shares_are_not_equal():
    shared = [1]
    assert evaluate("[a == b, a == a]", {"a": shared, "b": shared}) == [False, True]
    assert evaluate("a", {"a": shared}) is not shared


def test_f16ok_asks_the_real_device():
    scope = {"device": {"features": frozenset({"shader-f16"})}}
    assert compile_template("{% set device = {} %}{{ f16Ok('f16') }}").render(scope) == "true"


@pytest.mark.parametrize(
    "fault", ["{{ 1 + }}", "{{ 1 + none }}", "{% elif none > 1 %}", "{{ m() }}", "{{ ? }}", "{% break %}"]
)
def test_errors_name_the_line_of_the_file(fault):
    source = f"{{# a\nb #}}\n  {{% if false %}}\n{{% elif true and false %}}\n{fault}\n{{% endif %}}"
    if "elif" not in fault:
        source = source.replace("and false", "")
    with pytest.raises(DialectError, match=r"^line 5: "):
        compile_template(source).render({})
