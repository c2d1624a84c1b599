import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hvbench.config.search_space import Choice, Range, parse_search_space, read_search_space
from hvbench.errors import UserError

SPACE = {"learning_rate": {"min": 1e-4, "max": 1e-2, "scaling": "log"}, "rho": {"feasible_points": [1, 2], "min": 0}}


def test_a_draw_is_spread_by_its_scaling():
    assert Range(1e-4, 1e-2, is_log=True).at(0.5) == pytest.approx(1e-3)
    assert Range(1, 3, is_log=False).at(0.25) == 1.5
    assert [Choice(["a", "b"]).at(share) for share in (0, 0.49, 0.5, 0.999)] == ["a", "a", "b", "b"]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "space.json").write_text(json.dumps(SPACE, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert read_search_space(path) == {"learning_rate": Range(1e-4, 1e-2, True), "rho": Choice([1, 2])}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": {"min": 1, "max": 2}}', 'a needs "scaling"'),
        ('{"a": {"min": 1, "max": 2, "scaling": "Log"}}', 'a needs "scaling"'),
        ('{"a": {"min": 0, "max": 2, "scaling": "log"}}', "min above 0"),
        ('{"a": {"min": 3, "max": 2, "scaling": "log"}}', "above its max"),
        ('{"a": {"min": "1", "max": 2, "scaling": "log"}}', "without quotes"),
        ('{"a": {"min": NaN, "max": 2, "scaling": "log"}}', "needs numbers"),
        ('{"a": {"feasible_points": []}}', "one or more"),
        ('{"a": 0.1}', "a must be"),
        ('{"a b": {"feasible_points": [1]}}', "not a Python name"),
        ('{"a": {"feasible_points": [1]}, "a": {"feasible_points": [2]}}', "a is given twice"),
        ('[{"a": 1}, {"b": 1}]', "Point 2 and point 1"),
        ('[{"a": {"min": 1}}]', "plain value"),
        ("[]", "must hold"),
        ('{"a": 1,}', "line 1"),
        ("[" * 100_000, "not a valid search space"),
    ],
    ids=lambda text: text[:40],
)
def test_a_fault_is_named(tmp_path, text, message):
    (path := tmp_path / "space.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_search_space(path)


WORDS = st.sampled_from(["min", "max", "scaling", "log", "linear", "feasible_points", "a", ""])
PLAIN = st.none() | st.booleans() | st.floats() | st.integers() | WORDS


@given(st.recursive(PLAIN, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4)))
def test_any_json_gives_a_space_or_faults(tmp_path_factory, document):
    (path := tmp_path_factory.getbasetemp() / "any.json").write_text(json.dumps(document))
    space, faults = parse_search_space(path)
    assert bool(space) != bool(faults)
