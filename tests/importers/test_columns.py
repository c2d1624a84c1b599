"""Columns that are found in a text's bytes hold what splitting each line gives."""

import random

import pytest

from hvbench.importers.parsing.columns import split_columns

# Cells that differ only in their last byte, around each length at which the comparison changes.
ALIKE = ["x" * length + last for length in (0, 6, 7, 8, 15, 16, 62, 63, 64, 200) for last in ("", "a", "é")]


@pytest.mark.parametrize("cells", [ALIKE, ALIKE[:9], ["", " "], ["same"]], ids=["any", "short", "empty", "constant"])
@pytest.mark.parametrize("separator", [",", ", ", "\t", " ;  "])
def test_each_row_keeps_its_cell(cells, separator):
    dice = random.Random(0)
    rows = [dice.choices(cells, k=dice.choice([3, 3, 5])) for _ in range(300)]
    text = "\n".join(separator.join(row) for row in rows)
    columns = split_columns(text, separator.strip(" "), {"first": 0, "third": 2})
    for name, place in (("first", 0), ("third", 2)):
        coded = columns[name].coded()
        assert [coded.of_row(row) for row in range(len(rows))] == [row[place].strip() for row in rows]


def test_equal_cells_are_one_value_whatever_follows_them():
    columns = split_columns("60 W,1\n70 W,2\n60 W,3", ",", {"power": 0})
    assert columns["power"].coded().values == ["60 W", "70 W"]
