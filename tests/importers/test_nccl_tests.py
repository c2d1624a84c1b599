"""The output of nccl-tests, as an import and as a calibration."""

import json

import pytest

from hvbench.errors import UserError
from hvbench.importers.parsing.nccl_tests import is_nccl_tests, read_calibration
from tests.importers.logs import INPUTS, written_by

SAMPLE = INPUTS / "nccl-tests.txt"
HOSTS = ["alder", "alder", "birch", "birch"]
HEADER = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"


def devices(layout="#  Rank {rank:2} Group  0 Pid    77 on {host:>10} device  0 [0000:1a:00] NVIDIA A40\n"):
    return "".join(layout.format(rank=rank, host=host, half=rank // 2) for rank, host in enumerate(HOSTS))


# Four ranks take 50 microseconds for 8 bytes, and 50 ms for 100 MB: a bus bandwidth of 3 GB/s.
TODAY = f"""\
# Collective test starting: all_reduce_perf
# nThread 1 nGpus 1 minBytes 8 maxBytes 100000000 step: 2(factor) warmup iters: 1 iters: 30 agg iters: 1 validation: 1
{devices()}{HEADER}\
          0         0  float  sum  -1    0.30  0.00  0.00  0    0.30  0.00  0.00  0
          8         2  float  sum  -1   50.00  0.00  0.00  0   50.00  0.00  0.00  0
  100000000  25000000  float  sum  -1   50000  2.00  3.00  0   50000  2.00  3.00  0
# Collective test concluded: all_reduce_perf
"""
SHAPES = {
    "today": TODAY,
    "2018, in milliseconds": devices("#   Rank {rank:2} on {host:>10} device  0 [0x05] NVIDIA A40\n")
    + "#      bytes   N    type      op     time  algbw  busbw      res     time  algbw  busbw      res\n"
    + "#          8   2   float     sum    0.050   0.00   0.00      N/A    0.050   0.00   0.00      N/A\n"
    + "   100000000   25000000 float sum  50.000   2.00   3.00    0e+00   50.000   2.00   3.00    0e+00\n",
    "2019, without a root": devices("#   Rank {rank:2} Pid 77 on {host:>10} device  0 [0x05] NVIDIA A40\n")
    + "#  size  count  type  redop  time  algbw  busbw  error  time  algbw  busbw  error\n"
    + "      8      4  half    sum  50.00  0.00   0.00  5e-07  50.00  0.00   0.00  5e-07\n"
    + "100000000 50000000 half sum  50000  2.00   3.00  5e-07  50000  2.00   3.00  5e-07\n",
    "without hash marks": TODAY.replace("#", ""),
    "with rank prefixes": written_by("[1,0]<stdout>:", TODAY),
    "with timestamps": TODAY.replace("  0\n", "  0  2024-03-15 12:00:00\n"),
    "with single iterations": TODAY.replace("  0   50", "  0  10.00  90.00  80.00  1.50   50"),
    "with a message inside a row": TODAY.replace(
        "-1   50.00", "-1alder:77:77 [0] NCCL INFO Launch mode Parallel\nbirch:7:7 [0] NCCL INFO Connected\n   50.00"
    ),
    "after another collective": TODAY.replace("all_reduce", "broadcast").replace("50000 ", "99999 ") + TODAY,
}


@pytest.fixture
def calibration(tmp_path):
    def read(text):
        (tmp_path / "out").write_text(text)
        assert is_nccl_tests(tmp_path / "out")
        return read_calibration(tmp_path / "out")

    return read


def test_an_import_tells_the_hosts_the_ranks_and_the_bus_bandwidth(imported):
    result = imported(SAMPLE)
    assert result.hosts == ["alder", "birch"]
    assert [rank.host for rank in result.launch.ranks] == [0, 1]
    assert result.launch.allreduce_bytes_per_s == pytest.approx(1.10e9, rel=1e-3)
    assert "2 ranks on 2 hosts, with a bus bandwidth of 1.1 GB/s (8.8 Gbit/s)" in result.launch.imported[0].summary


@pytest.mark.parametrize("shape", SHAPES)
def test_every_layout_gives_the_same_calibration(calibration, shape):
    result = calibration(SHAPES[shape])
    assert (result.ranks, result.hosts, result.device, result.collectives) == (4, ["alder", "birch"], "gpu", "nccl")
    assert result.latency_s == pytest.approx(50e-6)
    assert [size.bytes for size in result.sizes] == [8, 100_000_000]
    assert result.sizes[-1].busbw_bytes_per_s == pytest.approx(3e9)


def test_the_time_of_a_large_message_is_not_taken_for_the_latency():
    result = read_calibration(SAMPLE)
    assert result.sizes[0].time_s == pytest.approx(0.061008)
    assert result.latency_s < 1e-4


def test_a_table_of_cpu_times_is_read_by_its_bandwidths(calibration):
    result = calibration(TODAY.replace(" time ", " cputime ").replace("   50000 ", "    9.10 "))
    assert [(size.bytes, size.time_s) for size in result.sizes] == [(100_000_000, pytest.approx(0.05))]


OTHER_COLLECTIVES = {
    "all_gather": "100000000   6250000  float  none  -1  50000  2.00  1.50  0  50000  2.00  1.50  0\n",
    "reduce_scatter": "100000000   6250000  float  sum  -1  50000  2.00  1.50  0  50000  2.00  1.50  0\n",
    "reduce": "100000000  25000000  float  sum   0  66667  1.50  1.50  0  66667  1.50  1.50  0\n",
    "sendrecv": "100000000  25000000  float  sum  -1  66667  1.50  1.50  0  66667  1.50  1.50  N/A\n",
    "an old broadcast": "100000000  25000000  float  0  66667  1.50  1.50  0e+00  66667  1.50  1.50  0e+00\n",
}


@pytest.mark.parametrize("collective", OTHER_COLLECTIVES)
def test_another_collective_is_told_by_its_rows_and_is_no_rate_for_gradients(imported, calibration, collective):
    text = devices() + HEADER + OTHER_COLLECTIVES[collective]
    result = imported(text)
    assert "4 ranks on 2 hosts, with a bus bandwidth of 1.5 GB/s" in result.launch.imported[0].summary
    assert result.launch.allreduce_bytes_per_s is None
    with pytest.raises(UserError, match="not an allreduce"):
        calibration(text)


def test_ranks_that_a_paste_left_out_follow_from_the_bandwidths(imported, calibration):
    text = TODAY.replace(devices(), devices().splitlines()[0] + "\n[...]\n")
    result = imported(text)
    assert len(result.launch.ranks) == 4
    assert not result.launch.hosts_known
    assert result.launch.allreduce_bytes_per_s == pytest.approx(3e9)
    with pytest.raises(UserError, match="does not list all of its ranks"):
        calibration(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TODAY.replace(devices(), devices().splitlines(True)[0]).replace("3.00", "0.00"), "MPI=1"),
        (TODAY.replace(devices(), devices("# Rank {rank} Group {half} Pid 7 on {host} device 0 [0x1] A\n")), "groups"),
    ],
    ids=["one rank", "split"],
)
def test_a_test_that_did_not_join_all_ranks_gives_no_rate(imported, calibration, text, cause):
    result = imported(text)
    assert result.launch.allreduce_bytes_per_s is None
    assert cause in result.notes
    with pytest.raises(UserError, match=cause):
        calibration(text)


def test_small_messages_alone_give_no_rate(imported):
    result = imported(TODAY.partition("  100000000  25")[0])
    assert result.launch.allreduce_bytes_per_s is None
    assert "too small" in result.notes


def test_a_test_that_hung_is_named(imported):
    assert "failed or hung before its first message" in imported.error(TODAY.partition("          0  ")[0])


def as_json(gpus_each):
    """TODAY, with the keys that -J writes. It lists only the first device of each process."""
    rows = [(8, 50.0, 0.0, 0.0), (100_000_000, 50_000.0, 2.0, 3.0)]
    results = [
        {"size": size, "count": size // 4, "type": "float", "redop": "sum", "root": "    -1"}
        | {place: {"time": us, "alg_bw": alg, "bus_bw": bus, "nwrong": None} for place in ("out_of_place", "in_place")}
        for size, us, alg, bus in rows
    ]
    listed = [{"rank": rank, "group": 0, "hostname": HOSTS[rank]} for rank in range(0, 4, gpus_each)]
    config = {"nthreads": 1, "ngpus": gpus_each, "iterations": 30, "devices": listed}
    return json.dumps(
        {"args": ["./build/all_reduce_perf"], "nccl_version": 22703, "config": config, "results": results}
    )


@pytest.mark.parametrize("gpus_each", [1, 2])
def test_the_json_says_what_the_printed_table_says(imported, tmp_path, gpus_each):
    (tmp_path / "a.json").write_text(as_json(gpus_each))
    (tmp_path / "a.txt").write_text(TODAY)
    assert read_calibration(tmp_path / "a.json") == read_calibration(tmp_path / "a.txt")
    assert imported(tmp_path / "a.json").launch.allreduce_bytes_per_s == pytest.approx(3e9)


def test_json_that_is_cut_off_names_the_form_to_use(imported):
    assert "Give what the test printed" in imported.error(as_json(1)[:300] + "\n")
