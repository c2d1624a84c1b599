import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.follow import RunFollower, Window
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import EPOCH_S, write_launch

WHOLE_RUN = Window(seconds=1e9)


def assert_same_rows(run, expected, table):
    """Tables that were read in other pieces may list their texts in another order."""
    frame, expected_frame = (each[table].reset_index(drop=True).astype(object) for each in (run, expected))
    order = ["host", "time_s", table.key]
    pd.testing.assert_frame_equal(
        frame.sort_values(order, ignore_index=True), expected_frame.sort_values(order, ignore_index=True)
    )


def nic_rows(ages_s):
    return [{"time_s": EPOCH_S + age_s + 0.5, "name": "eth0", "sent_bytes": age_s} for age_s in ages_s]


def sent_bytes(run):
    return run[tables.NICS]["sent_bytes"].tolist()


@pytest.fixture
def nics(tmp_path):
    """The writer of a run's only table of samples."""
    write_launch(tmp_path, steps=1, sampled=False, ended=False)
    writer = tables.TableWriter(tmp_path / "launch-0/host-0", tables.NICS)
    yield writer
    writer.close()


def state_from_5_s_on(rank, age_s):
    """So that a column of texts is empty in some pieces of the file, and has other texts in each of the rest."""
    return {"state": f"state {age_s // 3}"} if age_s > 5 else {}


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    path = write_launch(tmp_path_factory.mktemp("run"), steps=1, ended=False, process=state_from_5_s_on)
    file = path / "launch-0/host-1/processes.csv"
    return path, file, file.read_bytes()


@settings(max_examples=15)
@given(st.data())
def test_a_file_that_grows_by_any_pieces_reads_as_it_does_whole(short_run, data):
    path, file, content = short_run
    ends = data.draw(st.lists(st.integers(0, 100) | st.integers(0, len(content)), max_size=4))
    follower = RunFollower(path, WHOLE_RUN, only=[tables.PROCESSES])
    for end in [*sorted(ends), len(content)]:
        file.write_bytes(content[:end])
        assert_same_rows(follower.read(), read_run(path, only=[tables.PROCESSES]), tables.PROCESSES)


def test_lines_that_were_read_are_not_read_again(tmp_path, nics):
    nics.append(nic_rows(range(3)))
    follower = RunFollower(tmp_path, WHOLE_RUN)
    follower.read()
    file = tmp_path / "launch-0/host-0/nics.csv"
    file.write_bytes(file.read_bytes().replace(b"eth0,1,", b"eth0,x,"))
    nics.append(nic_rows([3]))
    assert sent_bytes(follower.read()) == [0, 1, 2, 3]
    with pytest.raises(UserError, match="is damaged"):
        read_run(tmp_path)


@pytest.mark.parametrize(
    ("window", "kept"), [(Window(), 1), (Window(seconds=9), 10), (Window(9, rows=30), 30), (Window(9000), 9001)]
)
def test_the_window_is_the_last_seconds_and_at_least_its_rows(tmp_path, nics, window, kept):
    follower = RunFollower(tmp_path, window)
    written = 0
    for count in (20_000, 5, 20_000):
        nics.append(nic_rows(range(written, written + count)))
        written += count
        assert sent_bytes(follower.read()) == list(range(written - kept, written))


def test_the_start_of_a_long_file_is_never_read(tmp_path, nics):
    nics.append([{"time_s": EPOCH_S, "name": "eth0", "sent_bytes": "damaged"}, *nic_rows(range(20_000))])
    assert sent_bytes(RunFollower(tmp_path, Window()).read()) == [19_999]


def test_a_follower_that_skips_nothing_gives_all_that_is_new_after_the_last_window(tmp_path, nics):
    follower = RunFollower(tmp_path, Window(seconds=1), skips_nothing=True)
    nics.append(nic_rows(range(20_000)))
    assert sent_bytes(follower.read()) == list(range(20_000))
    nics.append(nic_rows(range(20_000, 40_000)))
    assert sent_bytes(follower.read()) == list(range(19_998, 40_000))
    assert sent_bytes(follower.read()) == [39_998, 39_999]


def test_a_file_that_was_replaced_is_read_afresh(tmp_path, nics):
    nics.append(nic_rows(range(5)))
    follower = RunFollower(tmp_path, WHOLE_RUN)
    follower.read()
    other = tables.TableWriter(tmp_path, tables.NICS)
    other.append(nic_rows(range(10, 20)))
    other.close()
    (tmp_path / "nics.csv").replace(tmp_path / "launch-0/host-0/nics.csv")
    assert sent_bytes(follower.read()) == list(range(10, 20))


def test_a_resume_is_found_and_the_steps_that_it_redoes_count_once(tmp_path):
    write_launch(tmp_path, steps=15, ended=False, sampled=False)
    follower = RunFollower(tmp_path, Window(), kept_whole=[tables.STEPS])
    assert follower.read()[tables.STEPS]["step"].max() == 14
    write_launch(tmp_path, number=1, start_step=10, steps=10, sampled=False)
    run = follower.read()
    chief = run[tables.STEPS].query("rank == 0")
    assert chief["step"].tolist() == list(range(20))
    assert chief["launch"].tolist() == [0] * 10 + [1] * 10
    assert [launch.status for launch in run.launches.values()] == ["failed", "complete"]
