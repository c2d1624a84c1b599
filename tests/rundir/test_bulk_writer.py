import math

import numpy as np
import pytest

from hvbench.rundir import tables
from hvbench.rundir.bulk_writer import SampleBlock, append_samples


@pytest.mark.parametrize("times_s", [[1.7e9, 1.7e9 + 0.25, 1.7e9 + 1.000123], [-0.5, 0.0, 2.0], [1.5, 2.0, 3.9999999]])
@pytest.mark.parametrize("name", ["eth0", 'a "%s", b'])
def test_a_block_is_written_as_its_rows_would_be(tmp_path, times_s, name):
    sent_bytes = [0, None, 123_456_789_012_345]
    drops = [0.1 + 0.2, 2.0, None]
    rows = [
        {"time_s": time_s, "name": name, "sent_bytes": sent, "drops": dropped}
        for time_s, sent, dropped in zip(times_s, sent_bytes, drops, strict=True)
    ]
    tables.TableWriter(tmp_path, tables.NICS, "-by-rows").append(rows + rows)
    columns = {"time_s": times_s, "sent_bytes": sent_bytes, "drops": drops, "errors": [math.nan] * 3}
    block = SampleBlock(name, {column: np.array(values, float) for column, values in columns.items()})
    append_samples(tmp_path, tables.NICS, block)
    append_samples(tmp_path, tables.NICS, block)
    assert (tmp_path / "nics.csv").read_text() == (tmp_path / "nics-by-rows.csv").read_text()
