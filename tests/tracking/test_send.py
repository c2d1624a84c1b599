"""Sending a run in parts while it grows, held against sending it at once. TensorBoard's own reader reads both."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hvbench.errors import RunFailed
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.lock import take_lock
from hvbench.tracking.send import Sender, SendRequest
from tests.support.made_up_run import EPOCH_S, write_launch


def sender_of(path):
    return Sender(SendRequest(path=path, mlflow=False, tensorboard=True))


def points_in(path):
    events = EventAccumulator(str(path / "tensorboard")).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def copy_records(source, target, until_s):
    """Each table up to its first row that is complete only after `until_s`, and half of that row."""
    for file in source.rglob("*.csv"):
        header, *rows = file.read_text().splitlines(keepends=True)
        content = header
        for row in rows:
            cells = dict(zip(header.split(","), row.split(","), strict=True))
            if float(cells["time_s"]) + float(cells.get("step_s", 0)) > until_s:
                content += row[: len(row) // 2]
                break
            content += row
        (target / file.relative_to(source)).write_text(content)


@pytest.mark.parametrize("fails_once", [False, True])
def test_a_run_that_is_sent_as_it_grows_arrives_as_if_sent_at_once(tmp_path, fails_once):
    whole = write_launch(tmp_path / "whole", steps=200, gpu={"power_w": 43.0}, validation=[(200, 2.0)], ended=False)
    growing = shutil.copytree(whole, tmp_path / "growing")
    sender = sender_of(growing)
    with take_lock(RunDirectory(growing)):
        for age_s in (3, 24, 27, 133, 211):
            copy_records(whole, growing, EPOCH_S + age_s)
            if fails_once and age_s == 133:
                events = (growing / "tensorboard").rename(tmp_path / "aside")
                (growing / "tensorboard").touch()
                with pytest.raises(RunFailed, match="TensorBoard did not take the run"):
                    list(sender.send(is_last=False))
                (growing / "tensorboard").unlink()
                events.rename(growing / "tensorboard")
            else:
                list(sender.send(is_last=False))
    copy_records(whole, growing, EPOCH_S + 1e6)
    list(sender.send(is_last=True))
    list(sender_of(whole).send(is_last=True))

    expected = points_in(whole)
    assert len(expected["train/loss"]) == 200
    assert len(expected["system/b/eth0/sent_bytes_per_s"]) == 24
    assert points_in(growing) == expected
