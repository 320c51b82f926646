"""The dialect against @huggingface/jinja itself."""

import re
from collections import Counter

from tests.kernels.oracle.generator import Generator
from tests.kernels.oracle.library import library_answers, our_answer

# Errors here that are none in the library, as docs/dialect.md lists them.
REFUSED_WHEN_RUN = re.compile(
    "unknown name|sort_keys needs|maxsplit must|cannot be NaN|only numbers, or only strings|"
    "a function cannot|past the end of a string|no first or last"
)


def compare(questions):
    """Counts of agreements. Refusing what the library accepts is the only difference allowed."""
    agreed = Counter()
    for question, theirs in zip(questions, library_answers(questions), strict=True):
        ours, cause = our_answer(question)
        if ours == theirs:
            agreed[theirs.get("error", question["kind"])] += 1
        elif ours == {"error": "syntax"}:
            agreed["stricter"] += "value" in theirs
        else:
            assert "value" in theirs, (question, ours, theirs)
            assert REFUSED_WHEN_RUN.search(cause), (question, ours, theirs, cause)
            agreed["stricter"] += 1
    return agreed


def test_generated_sources_give_what_the_library_gives():
    generator = Generator(seed=1)
    agreed = compare([generator.question() for _ in range(3000)])
    assert agreed["expression"] >= 1400
    assert agreed["template"] >= 900
    assert agreed["run"] >= 100
    assert agreed["stricter"] <= 15


def test_damaged_sources_that_the_library_refuses_are_refused():
    generator = Generator(seed=2)
    questions = [generator.damaged() for _ in range(1500)]
    # Cut loose from its dot, `has` is a function of the format, which the library lacks.
    agreed = compare([q for q in questions if not re.search(r"(?<!\.)\bhas\b", q["source"])])
    assert agreed["syntax"] >= 700


def test_corners_of_scope_and_whitespace_agree_exactly():
    sources = [
        "{% set t = 0 %}{% for i in range(4) %}{% set t = t + i %}{{ t }}{% endfor %}{{ t }}",
        "{% macro stop() %}{% break %}{% endmacro %}{% for i in [1, 2] %}a{{ stop() if i > 1 }}{% endfor %}",
        "{% for i in [1] %}{% set z = 3 %}{% continue %}{% else %}{{ z }}{{ i }}{% endfor %}",
        "{% for i in [1, 2] %}{% for j in [3] if loop.first %}{{ loop.length }}{% endfor %}{% endfor %}",
        "{% for a, b in [(1, 2)] %}{% endfor %}",
        "{% for i in ([1, 2] if i > 1) %}{{ i }}{% endfor %}",
        "{% macro m(a=b, b=2,) %}{{ a }}{{ b }}{% endmacro %}{{ m() }}{{ m(b=5) }}{{ m(*[1], **{'b': 3}) }}",
        "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
        "{% macro m() %}{% set varargs = 1 %}{{ varargs }}{% endmacro %}{{ m(1) }}",
        "{% set range = 3 %}{{ range }}{% set x = [] | last %}{{ x is defined }}",
        "{{ [] | last }}",
        "{% set ns = namespace(a=namespace([('b', 1), 'cd'])) %}{% set ns.a.b = 2 %}{{ ns }}",
        "{% set l = [1] %}{{ l == l }}{{ [1] == [1] }}",
        "{{ 1 / (0 * -1) }} {{ -4 % 2 * 1.0 }} {{ (5 % 0) is integer }} {{ [1, 2, 3][2:-1:-1] }}",
        "{{ 'a\U0001f600' | length }}{{ 'ab'[2] }}{{ 'ab'[2] is string }}{{ 'ab'[2] in [none] }}",
        "{% if true %}\r\n  {% set a = 1 %}\r\nx\r  {# c #}\n{% endif %}\n\n",
        "a {# c #}{{- 1 }} {#-#} b {#--#} c {{ {'a':{'b':1}}}}",
        "{% break %}",
    ]
    questions = [{"kind": "template", "source": source, "scope": {}} for source in sources]
    assert [our_answer(question)[0] for question in questions] == library_answers(questions)
