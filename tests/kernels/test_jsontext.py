import difflib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wgfarm_kernels.jsontext import rewrite

SOURCE = """{
  "scale": 1.50,
  "tiny": 1e-7,
  "tunables": {
    "A": { "default": 64 },
    "B": { "default": true }
  },
  "variants": [
    {
      "id": "one",
      "when": ["a", "b"],
      "passes": [{ "x": 1.0 }]
    },
    { "id": "two" }
  ]
}
"""

values = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 3) | st.just(0.5) | st.text('a,:"]é\n', max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("abc}"), inner, max_size=4),
    max_leaves=12,
)


def changed_lines(before, after):
    return [line for line in difflib.ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]


@given(values, values, st.sampled_from([None, 0, 2, "\t"]), st.sampled_from(["\n", "\r\n"]))
def test_the_text_holds_exactly_the_new_value(old, new, indent, newline):
    text = json.dumps(old, indent=indent).replace("\n", newline)
    assert json.dumps(json.loads(rewrite(text, new))) == json.dumps(new)
    assert rewrite(text, old) == text


def test_a_changed_number_touches_one_line_and_other_spellings_stay():
    value = json.loads(SOURCE)
    value["tunables"]["A"]["default"] = 128
    assert rewrite(SOURCE, value) == SOURCE.replace("64", "128")


def test_true_is_not_one():
    value = json.loads(SOURCE)
    value["tunables"]["B"]["default"] = 1
    assert rewrite(SOURCE, value) == SOURCE.replace("true", "1")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("step", ["  ", "\t"])
def test_a_copy_is_laid_out_like_its_original(newline, step):
    text = SOURCE.replace("  ", step).replace("\n", newline)
    value = json.loads(text)
    value["variants"].insert(0, value["variants"][0] | {"id": "copy", "when": ["guard", "a", "b"]})
    result = rewrite(text, value)
    added = ["{", '"id": "copy",', '"when": ["guard", "a", "b"],', '"passes": [{ "x": 1.0 }]', "},"]
    assert sorted(line[1:].strip() for line in changed_lines(text, result)) == sorted(added)
    assert result.count(newline) == result.count("\n") == text.count("\n") + len(added)


def test_a_new_member_follows_the_style_of_the_file():
    value = json.loads(SOURCE)
    value["tunables"] = {"C": {"default": 2}} | value["tunables"]
    assert changed_lines(SOURCE, rewrite(SOURCE, value)) == ['+     "C": { "default": 2 },']
    assert rewrite(json.dumps({"a": [1]}, indent=4), value) == json.dumps(value, indent=4)


def test_every_published_file_is_written_back_byte_for_byte(corpus):
    files = [*corpus.rglob("manifest.json"), *corpus.rglob("metadata.json")]
    assert files
    for file in files:
        text = file.read_bytes().decode()
        assert rewrite(text, json.loads(text)) == text
