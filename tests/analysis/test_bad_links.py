"""Made-up rings whose sockets show what those of the lab do behind a cap, with loss, and with delay."""

import pandas as pd
import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import report_of, write_launch

EXCHANGE_S = 1.3
SENT_BYTES = 150_000_000

SOUND = {"least_s": 2e-5, "recent_s": 3e-4, "bytes_per_s": 1e9, "resent": 0.0, "needless": 0.0, "busy_s": 0.15}
CAPPED = SOUND | {"recent_s": 0.01, "bytes_per_s": 120e6, "busy_s": EXCHANGE_S}
LOSSY = SOUND | {"resent": 0.02, "busy_s": EXCHANGE_S}
LONG = SOUND | {"least_s": 0.02, "recent_s": 0.021, "bytes_per_s": 130e6, "busy_s": EXCHANGE_S}


def ring(hosts):
    return [sender + receiver for sender, receiver in zip(hosts, hosts[1:] + hosts[0], strict=True)]


def around(slow_hosts, path, hosts="abcd"):
    """The paths of a ring that touch the slow hosts."""
    return {ends: path for ends in ring(hosts) if set(ends) & set(slow_hosts)}


def write_ring(folder, paths, hosts="abcd", address=lambda host: f"10.0.0.{ord(host)}", **settings):
    """`paths` gives those that are not sound, by their ends, such as "bc". One outside the ring has few bytes."""
    settings = {"compute_s": (1.0,) * len(hosts), "exchange_s": EXCHANGE_S, "exchange_cpu_s": 0.1} | settings
    write_launch(folder, hosts=tuple(hosts), steps=25, queue_bytes=900_000, **settings)
    for number, host in enumerate(hosts):
        host_folder = folder / f"launch-0/host-{number}"
        samples = pd.read_csv(host_folder / "connections.csv")
        writer = tables.TableWriter(host_folder, tables.PEERS)
        for ends, path in (dict.fromkeys(ring(hosts), SOUND) | paths).items():
            if ends[0] == host:
                names = {"name": f"10.0.0.{ord(ends[1])}", "own_address": address(host)}
                share = 1.0 if ends in ring(hosts) else 0.001
                writer.append(names | _row(path, row.time_s, share * row.sent_bytes) for row in samples.itertuples())
    return folder


def _row(path, time_s, sent_bytes):
    packets = sent_bytes // 1448
    return {
        "time_s": time_s,
        "sent_bytes": sent_bytes,
        "packets": packets,
        "retransmissions": packets * path["resent"],
        "needless_retransmissions": packets * path["needless"],
        "round_trip_s": path["least_s"],
        "recent_round_trip_s": path["recent_s"],
        "delivery_bytes_per_s": path["bytes_per_s"],
        "busy_s": sent_bytes / SENT_BYTES * path["busy_s"],
        "receiver_limited_s": 0,
    }


def bottleneck_of(folder, paths, **settings):
    return report_of(read_run(write_ring(folder, paths, **settings)))["bottleneck"]


@pytest.mark.parametrize(("path", "reason"), [(CAPPED, "rate"), (LOSSY, "loss"), (LONG, "latency")])
@pytest.mark.parametrize(("slow_hosts", "named", "ranks"), [("c", ["c"], [2]), ("abcd", [], [])])
def test_the_reason_and_the_host(tmp_path, path, reason, slow_hosts, named, ranks):
    bottleneck = bottleneck_of(tmp_path, around(slow_hosts, path))
    assert [bottleneck[key] for key in ("cause", "reason", "hosts", "ranks")] == ["link", reason, named, ranks]
    assert ("that of host c" in bottleneck["evidence"]) == bool(named)
    assert ("Run without c" in bottleneck["advice"]) == bool(named)
    assert ("a link" in bottleneck["advice"]) == (reason == "rate")
    assert "nan" not in bottleneck["summary"]


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        (CAPPED | {"resent": 0.15, "recent_s": 0.004}, "rate"),
        (CAPPED | {"least_s": 0.004, "recent_s": 0.04}, "rate"),
        (LOSSY | {"bytes_per_s": 120e6}, "loss"),
        (LOSSY | {"least_s": 0.001, "recent_s": 0.0011}, "loss"),
        (LONG | {"resent": 0.02, "needless": 0.02}, "latency"),
        (LONG | {"resent": 0.15, "recent_s": 0.03}, "latency"),
    ],
    ids=["short queue", "cap far away", "small window", "loss not quite near", "reordering", "bursts overflow"],
)
def test_signs_of_another_reason_do_not_mislead(tmp_path, path, reason):
    assert bottleneck_of(tmp_path, around("ab", path, "ab"), hosts="ab")["reason"] == reason


@pytest.mark.parametrize(
    "path",
    [SOUND, LOSSY | {"needless": 0.02}, LOSSY | {"busy_s": 0.05}, LONG | {"busy_s": 0.05}],
    ids=["sound", "sent again needlessly", "loss that nobody waits for", "latency that nobody waits for"],
)
def test_a_slow_exchange_is_not_blamed_on_the_link_without_evidence(tmp_path, path):
    bottleneck = bottleneck_of(tmp_path, around("abcd", path), queued_share=0.05)
    assert [bottleneck[key] for key in ("cause", "reason", "hosts")] == ["communication", None, []]


@pytest.mark.parametrize(
    ("paths", "settings", "named"),
    [
        (around("b", LOSSY, "ab"), {"hosts": "ab"}, []),
        (around("b", LONG, "abc"), {"hosts": "abc"}, ["b"]),
        (around("bd", LONG, "abcdef"), {"hosts": "abcdef"}, ["b", "d"]),
        ({"bc": LONG, "da": LONG}, {}, []),
        ({"bc": LOSSY, "dc": LOSSY}, {}, ["c"]),
        ({"bc": LOSSY, "ba": LOSSY}, {}, ["b"]),
        ({"bc": LOSSY}, {}, ["b", "c"]),
        ({"bc": CAPPED, "ab": SOUND | {"recent_s": 0.009}}, {}, ["b"]),
        (around("c", LOSSY), {"address": lambda host: "172.17.0.2"}, []),
    ],
    ids=["two", "three", "two slow", "two sites", "inbound", "outbound", "either end", "uplink", "behind a NAT"],
)
def test_who_is_named(tmp_path, paths, settings, named):
    bottleneck = bottleneck_of(tmp_path, paths, **settings)
    assert (bottleneck["cause"], bottleneck["hosts"]) == ("link", named)
    assert ("do not tell which" in bottleneck["evidence"]) == (named == ["b", "c"])


@pytest.mark.parametrize("path", [LOSSY, LONG])
def test_a_faster_link_cures_neither_loss_nor_latency(cli, tmp_path, path):
    run = write_ring(tmp_path, around("abcd", path))
    (mending,) = [remedy for remedy in cli.json("report", run)["bottleneck"]["remedies"] if not remedy["caveat"]]
    assert mending["speedup"] == pytest.approx(2.3 / 1.1, rel=0.02)
    assert cli.json("predict", run, "--without", "link")["speedup"] == pytest.approx(mending["speedup"])
    assert cli.json("predict", run, "--link", "400gbit")["speedup"] == pytest.approx(1, abs=0.02)


def test_a_bad_link_that_is_not_the_main_cause_has_its_reason_too(tmp_path):
    bottleneck = bottleneck_of(tmp_path, around("c", LOSSY), input_s=(3.0,) * 4)
    assert (bottleneck["cause"], bottleneck["reason"], bottleneck["hosts"]) == ("input", None, [])
    assert [(other["reason"], other["hosts"]) for other in bottleneck["others"]] == [("loss", ["c"])]


def test_a_run_without_peers_gives_no_reason_for_a_queue_with_retransmissions(tmp_path):
    write_launch(tmp_path, exchange_s=EXCHANGE_S, queue_bytes=900_000)
    assert report_of(read_run(tmp_path))["bottleneck"]["reason"] == "rate"
    for file in tmp_path.glob("launch-0/*/connections.csv"):
        samples = pd.read_csv(file)
        samples.assign(retransmissions=samples["sent_bytes"] // 70_000).to_csv(file, index=False)
    bottleneck = report_of(read_run(tmp_path))["bottleneck"]
    assert (bottleneck["cause"], bottleneck["reason"]) == ("link", None)
    assert "does not show whether" in bottleneck["evidence"]
