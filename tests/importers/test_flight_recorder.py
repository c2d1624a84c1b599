"""The ranks at fault in a hang, from the flight recorder's dumps."""

import os
import pickle
import shutil
import sys

import pytest

from tests.importers.dumps import done, dump, entry, gloo, write_job
from tests.support.launch import needs_torch, run

WAITS = [done(6), entry(7)]
IDLE = [done(6)]
PAIRS = {"1": [0, 1], "2": [2, 3]}
AHEAD = [entry(7), entry(8), entry(9)]
HANGS = {
    "a rank never arrives": ([WAITS, WAITS, IDLE, WAITS], {}, [2], "stopped issuing"),
    "two of them": ([WAITS, IDLE, IDLE, WAITS], {}, [1, 2], "stopped issuing"),
    "a rank that waits for the culprit is late too": (
        [WAITS, WAITS, [done(6), entry(3, group="2")], [done(6), done(2, group="2")]],
        PAIRS,
        [3],
        "Rank 3 stopped issuing",
    ),
    "a GPU that finishes nothing": ([[done(7), entry(8)]] * 3 + [[entry(7), entry(8)]], {}, [3], "never finished"),
    "another collective": ([WAITS, [done(6), entry(7, "broadcast")], WAITS], {}, [1], "issued broadcast 7"),
    "another size": ([WAITS, WAITS, [done(6), entry(7, size=512)]], {}, [2], "Float [512]"),
    "two ranks that differ": ([WAITS, [done(6), entry(7, "broadcast")]], {}, [0, 1], "differs"),
    "an all-to-all of uneven parts": ([[entry(7, "all_to_all", size=n)] for n in (1, 1, 2)], {}, [], "the network"),
    "only rank 0 issues it": ([WAITS, IDLE, IDLE, IDLE], {}, [0], "if rank == 0"),
    "a rank that was killed": ([WAITS, None, WAITS, WAITS], {}, [1], "left no dump"),
    "a lost dump beside a culprit": ([WAITS, None, IDLE, WAITS], {}, [2], "stopped issuing"),
    "too few dumps": ([WAITS, None, None, None], {}, [], "Import those of ranks 1, 2, 3"),
    "all have arrived": ([WAITS] * 4, {}, [], "the network"),
    "a receiver that never receives": ([[entry(3, "send 0->2")], [], []], {}, [2], "waits in send 0->2"),
    "a broadcast's sender is through": ([[done(7, "broadcast")], [entry(7, "broadcast")], IDLE], {}, [2], "stopped"),
    "a second rank stops while it waits": ([AHEAD, [entry(7)], IDLE, AHEAD, AHEAD], {}, [1, 2], "stopped issuing"),
    "rank 0 only reads the loss": ([[entry(7)], AHEAD, IDLE, AHEAD, AHEAD], {}, [2], "stopped issuing"),
    "groups in another order": ([WAITS] * 3 + [[done(6), entry(1, group="2")]], PAIRS, [3], "same order"),
    "dumps of different moments": ([[entry(7)], [done(9), entry(10)]], {}, [], "different moments"),
}
IN_GLOO = [gloo(6), gloo(7, retired=False)]
TIMED_OUT = [gloo(6), gloo(7)]
BEFORE_IT = [gloo(6)]
HANGS |= {
    "Gloo: a rank never arrives": ([IN_GLOO, BEFORE_IT], {}, [1], "stopped issuing"),
    "Gloo: the culprit has yet to retire its last": ([IN_GLOO, [gloo(6, retired=False)]], {}, [1], "stopped issuing"),
    "Gloo: a bystander has yet to retire one": (
        [[gloo(6, retired=False), gloo(7, retired=False)], BEFORE_IT],
        {},
        [1],
        "Rank 0 waits in all_reduce 7",
    ),
    "Gloo: all have timed out": ([TIMED_OUT, TIMED_OUT, BEFORE_IT], {}, [2], "at /job/train.py:41"),
    "Gloo: one has timed out": ([TIMED_OUT, IN_GLOO, BEFORE_IT], {}, [2], "Ranks 0, 1 wait in all_reduce 7"),
    "Gloo: a group's first timed out": ([[gloo(1)], [gloo(1)], []], {}, [2], "stopped issuing"),
    "Gloo: another collective timed out": ([TIMED_OUT, [gloo(6), gloo(7, "broadcast")], TIMED_OUT], {}, [1], "differs"),
    "Gloo: one has seen that a rank was killed": ([TIMED_OUT, IN_GLOO, None], {}, [2], "left no dump"),
    "Gloo: all have arrived": ([IN_GLOO, IN_GLOO], {}, [], "GLOO_SOCKET_IFNAME"),
    "Gloo: all have arrived, and one has timed out": ([TIMED_OUT, IN_GLOO], {}, [], "GLOO_SOCKET_IFNAME"),
    "Gloo: an old entry is left in one dump only": (
        [[gloo(1), gloo(6, group="1"), gloo(7, group="1", retired=False)], [gloo(6, group="1")]],
        {"1": [0, 1]},
        [1],
        "Rank 0 waits in all_reduce 7 of group 1",
    ),
}


@pytest.mark.parametrize(("entries", "groups", "ranks", "words"), HANGS.values(), ids=HANGS)
def test_the_ranks_at_fault(imported, tmp_path, entries, groups, ranks, words):
    fault = imported(write_job(tmp_path / "dumps", entries, groups)).launch.fault
    assert fault.ranks == ranks
    assert words in fault.message


@pytest.mark.parametrize("as_json", [False, True])
def test_the_report_has_the_group_the_collective_and_the_line(imported, tmp_path, as_json):
    report = imported.report(write_job(tmp_path / "dumps", [WAITS, IDLE, WAITS], as_json=as_json))
    fault = report["run"]["fault"]
    assert (fault["ranks"], fault["group"], fault["collective"], fault["step"]) == ([1], "0", "all_reduce", None)
    assert (fault["location"]["file"], fault["location"]["line"]) == ("/job/train.py", 41)
    assert [(alert["kind"], alert["ranks"]) for alert in report["alerts"]] == [("hang", [1])]


def test_dumps_of_a_healthy_job_show_no_fault(imported, tmp_path):
    result = imported(write_job(tmp_path / "dumps", [IDLE] * 2))
    assert (result.launch.status, result.launch.fault) == ("complete", None)
    assert "no hang" in result.notes


def test_a_counter_that_gloos_threads_left_behind_is_no_hang(imported, tmp_path):
    (tmp_path / "dumps").mkdir()
    for rank, last_completed in enumerate([6, 7]):
        counters = {"0": {"last_enqueued_collective": 7, "last_completed_collective": last_completed}}
        content = dump([gloo(6), gloo(7)], {"0": [0, 1]}) | {"pg_status": counters}
        (tmp_path / f"dumps/trace_{rank}").write_bytes(pickle.dumps(content))
    result = imported(tmp_path / "dumps")
    assert result.launch.fault is None
    assert "timed out" in result.notes


@pytest.mark.parametrize("protocol", [2, 4])
def test_nothing_that_a_pickle_names_is_run(imported, tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "names a class or a function" in imported.error(pickle.dumps({"pg_config": MakesAFolder()}, protocol))
    assert not (tmp_path / "made").exists()


def test_a_foreign_pickle_and_a_dump_without_its_rank_are_named(imported, tmp_path):
    assert "is a pickle, but no dump" in imported.error(pickle.dumps({"weights": [1.0]}))
    nameless = (write_job(tmp_path / "dumps", [WAITS, IDLE]) / "nccl_trace_rank_1").rename(tmp_path / "dump.pkl")
    assert "does not tell of which rank" in imported.error(nameless)


def test_two_jobs_are_refused(imported, tmp_path):
    jobs = [write_job(tmp_path / name, [WAITS, IDLE]) for name in "ab"]
    assert "both dumps of rank 0" in imported.error(*jobs)


REAL_JOBS = {"gpu-error": ([12, 14], "74"), "locked-gil": ([9, 14], "72")}


@pytest.mark.parametrize("job", REAL_JOBS)
def test_real_jobs(imported, shared, job):
    fault = imported(shared / "samples/flight-recorder" / job).launch.fault
    assert (fault.ranks, fault.group, fault.collective) == (*REAL_JOBS[job], "all_to_all")


@pytest.mark.parametrize("job", REAL_JOBS)
def test_a_cut_off_dump_of_a_bystander_blames_nobody_else(imported, shared, tmp_path, job):
    at_fault = REAL_JOBS[job][0]
    for rank in sorted(set(range(16)) - set(at_fault)):
        folder = tmp_path / f"without-{rank}"
        shutil.copytree(shared / "samples/flight-recorder" / job, folder, copy_function=shutil.copyfile)
        os.truncate(folder / f"_dump_{rank}", 1500)
        result = imported(folder)
        assert result.launch.fault.ranks == at_fault, rank
        assert f"_dump_{rank} is a flight recorder's dump that is cut off" in result.notes


GLOO_JOB = """
import contextlib, datetime, os, pathlib, pickle, sys, time, torch, torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace

dist.init_process_group("gloo")
group = dist.new_group([0, 1], timeout=datetime.timedelta(seconds=60))
for overlapping in [dist.all_reduce(torch.ones(4), group=group, async_op=True) for _ in range(4)]:
    overlapping.wait()
# Gloo wakes the caller before it retires the entry. No real hang is dumped that soon.
while not all(entry["retired"] for entry in pickle.loads(_dump_fr_trace())["entries"]):
    time.sleep(0.01)
if dist.get_rank() == 0:
    if sys.argv[1] == "timed out":
        group.set_timeout(datetime.timedelta(seconds=1))
    left_out = dist.all_reduce(torch.ones(4), group=group, async_op=True)
    if sys.argv[1] == "timed out":
        with contextlib.suppress(RuntimeError):
            left_out.wait()
pathlib.Path(f"dumps/trace_{dist.get_rank()}").write_bytes(_dump_fr_trace())
dist.barrier()
os._exit(0)
"""


@needs_torch
@pytest.mark.launch
@pytest.mark.parametrize("moment", ["waiting", "timed out"])
def test_what_pytorch_itself_dumps(imported, tmp_path, moment):
    (tmp_path / "job.py").write_text(GLOO_JOB)
    (tmp_path / "dumps").mkdir()
    variables = {"TORCH_FR_BUFFER_SIZE": "100", "GLOO_SOCKET_IFNAME": "lo"}
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    run(*launcher, "--nproc-per-node", 2, "job.py", moment, env=variables, cwd=tmp_path, timeout_s=120)
    fault = imported(tmp_path / "dumps").launch.fault
    assert (fault.ranks, fault.collective, fault.collective_number) == ([1], "all_reduce", 5)
    assert "left_out = " in GLOO_JOB.splitlines()[fault.location.line - 1]
