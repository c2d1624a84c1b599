"""One file with the samples of several hosts, or of several ranks on one."""

import pytest

from tests.importers.logs import DMON, INPUTS, QUERY, SAR, table, written_by

NOON = "Fri Mar 15 12:00:00 2024"
COOL = table(40, 41, date=NOON)
HOT = table(66, 68, date=NOON).replace("51C", "70C")


def interleaved(one, other):
    return "".join(line for pair in zip(one.splitlines(True), other.splitlines(True), strict=True) for line in pair)


def by_rank(*texts):
    return [written_by(f"[1,{rank}]<stdout>:", text) for rank, text in enumerate(texts)]


def test_two_hosts_in_one_log(imported):
    result = imported(INPUTS / "two-hosts-one-log.txt")
    assert result.hosts == ["alder", "birch"]
    assert result.column("gpus", "power_w", host="birch") == [66, 68]
    assert result.findings["bottleneck"]["cause"] == "compute"
    assert "shows the GPUs of 2 hosts" in imported.error(f"alder={INPUTS / 'two-hosts-one-log.txt'}")


@pytest.mark.parametrize(
    "text",
    [
        "".join(by_rank(COOL, HOT)),
        interleaved(*by_rank(COOL, HOT)),
        written_by("0: ", COOL) + written_by("1: ", HOT),
        interleaved(written_by("left: ", COOL), written_by("right: ", HOT)),
        f"hostname: left\n{COOL}hostname: right\n{HOT}",
        COOL + HOT.replace("Tesla T4", "NVIDIA L4"),
        COOL + HOT.replace(":00:0", ":3B:0"),
        f"me@left:~$ nvidia-smi\n{COOL}{HOT.replace('Tesla T4', 'NVIDIA L4')}",
    ],
    ids=["ranks", "interleaved", "srun", "pdsh", "announced", "models", "buses", "one prompt"],
)
def test_tables_of_two_hosts(imported, text):
    result = imported(text)
    assert [result.column("gpus", "power_w", host=host) for host in result.hosts] == [[40, 41], [66, 68]]


def test_ranks_of_one_host_show_its_gpus_once(imported):
    text = "".join(by_rank(COOL, COOL))
    assert imported(text).column("gpus", "power_w") == [40, 41]
    assert imported(text, "--hosts", 2).column("gpus", "host") == ["host-0", "host-0", "host-1", "host-1"]
    assert len(imported("".join(by_rank(*[COOL] * 4))).hosts) == 2


def test_numbered_lines_are_not_ranks(imported):
    text = "".join(f"{number}: {line}" for number, line in enumerate(COOL.splitlines(True), 1))
    assert imported(text).column("gpus", "power_w") == [40, 41]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        (QUERY + QUERY.replace("60.50", "20.50"), 2),
        (QUERY + QUERY.replace(" 12:", " 13:"), 1),
        (QUERY.replace(" 12:", " 13:") + QUERY, 1),
        (QUERY + QUERY.replace(" 12:", " 13:").replace("Tesla T4", "NVIDIA L4"), 2),
        (written_by("left, ", QUERY).replace("left", "host", 1) + written_by("right, ", QUERY.partition("\n")[2]), 2),
        (interleaved(written_by("left: ", DMON), written_by("right: ", DMON)), 2),
    ],
    ids=["same time", "later", "earlier", "models", "host column", "dmon"],
)
def test_joined_samples(imported, text, hosts):
    result = imported(text)
    assert len(result.hosts) == hosts
    times_s = result.column("gpus", "time_s", host=result.hosts[0], index=0)
    assert times_s == sorted(set(times_s))


def test_rows_sorted_backwards_give_the_same_energy(imported):
    header, *rows = QUERY.splitlines(keepends=True)
    assert imported("".join([header, *reversed(rows)])).findings["energy"]["gpu_j"] == pytest.approx(5 * (61 + 30.75))


def test_interleaved_sar(imported):
    other = SAR.replace("(right)", "(left)").replace("200.00", "300.00")
    result = imported(interleaved(written_by("0: ", SAR), written_by("1: ", other)))
    assert result.column("nics", "received_bytes", host="right")[-1] == 3005 * 1024
    assert result.column("nics", "received_bytes", host="left")[-1] == 4005 * 1024


def test_a_hostname_that_the_driver_lacks_names_no_host(imported):
    assert imported("index, hostname, power.draw [W]\n0, [N/A], 60.00 W\n").hosts == ["host-0"]


def test_two_ranks_may_read_one_large_gpus_power_differently(imported):
    log = written_by("[1,0]<stdout>:", table(380, 370)) + written_by("[1,1]<stdout>:", table(300, 390))
    assert len(imported(log).hosts) == 1


@pytest.mark.parametrize(("temperature", "hosts"), [("70C", 2), ("52C", 1)])
def test_tables_of_one_second_are_of_several_hosts_if_they_differ(imported, temperature, hosts):
    first = table(60, 61, date="Fri Mar 15 12:00:00 2024")
    assert len(imported(first + first.replace("51C", temperature)).hosts) == hosts
