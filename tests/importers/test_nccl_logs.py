"""What NCCL prints under NCCL_DEBUG=INFO, in the words of its releases."""

import pytest

from tests.importers.logs import FACTS, INPUTS, KERAS, OPENSEQ2SEQ, written_by

HOSTS = ["alder", "alder", "birch", "birch"]
SOCKET = "NET/Socket : Using [0]eth0:192.0.2.1<0>"
PORTS = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB eth0:192.0.2.1<0>"
NO_DEVICE = "NET/IB : No device found."


def said(rank, *messages, host=None):
    return "".join(f"{host or HOSTS[rank]}:7{rank}:9 [{rank % 2}] NCCL INFO {message}\n" for message in messages)


def joined(rank, number=None, size=4, host=None):
    number = rank if number is None else number
    device = f"cudaDev {rank % 2} nvmlDev {rank % 2} busId {rank % 2}a000"
    message = f"ncclCommInitRank comm 0x5a rank {number} nranks {size} {device} commId 0x1 - Init COMPLETE"
    return said(rank, message, host=host)


def job(*messages):
    return "".join(said(rank, *messages) + joined(rank) for rank in range(4))


def network_of(result):
    return result.launch.transport, result.launch.interfaces, result.launch.rdma_fault


def hosts_of_ranks(result):
    return [result.hosts[rank.host] for rank in result.launch.ranks]


def test_a_fall_back_to_sockets_is_named_with_its_reason(imported):
    result = imported(INPUTS / "nccl-over-sockets.txt")
    assert [file.kind for file in result.launch.imported] == ["nccl"]
    assert hosts_of_ranks(result) == ["alder", "birch"]
    assert network_of(result) == ("tcp", ["eth0"], "Failed to open libibverbs.so[.1]")
    assert "over TCP on eth0" in result.launch.imported[0].summary


DISABLED = "NCCL_IB_DISABLE set by environment to 1."
OFI_FAILED = "NET/OFI aws-ofi-nccl initialization failed"
NETWORKS = {
    "2.3 on sockets": (
        ["NET : Using interface eth0:192.0.2.1<0>", "Using internal Network Socket"],
        ("tcp", ["eth0"], None),
    ),
    "2.3 on InfiniBand": (["NET/IB: [0] mlx5_0:1/IB ", "Using internal Network IB"], ("rdma", ["mlx5_0:1"], None)),
    "2.4 meets over sockets": ([SOCKET, PORTS], ("rdma", ["mlx5_0:1", "mlx5_1:1"], None)),
    "2.4 without a card": ([SOCKET, NO_DEVICE], ("tcp", ["eth0"], NO_DEVICE)),
    "switched off": ([NO_DEVICE, DISABLED, SOCKET, "Using network Socket"], ("tcp", ["eth0"], DISABLED)),
    "switched on": (
        [DISABLED.replace("1.", "0."), NO_DEVICE, SOCKET, "Using network Socket"],
        ("tcp", ["eth0"], NO_DEVICE),
    ),
    "a plugin": (
        ["NET/IB : No device found.", PORTS, "Using network IBext_v8"],
        ("rdma", ["mlx5_0:1", "mlx5_1:1"], None),
    ),
    "EFA": (["NET/OFI Selected Provider is efa (found 4 nics)", "Using network AWS Libfabric"], ("rdma", [], None)),
    "libfabric on TCP": (
        ["NET/OFI Selected provider is tcp, fabric is x", "Using network Libfabric"],
        ("tcp", [], None),
    ),
    "EFA failed": ([OFI_FAILED, NO_DEVICE, SOCKET, "Using network Socket"], ("tcp", ["eth0"], OFI_FAILED)),
    "an unknown plugin": ([NO_DEVICE, "Using network Pigeon"], (None, [], None)),
    "one of two interfaces": (
        [f"{SOCKET} [1]ens5:fe80::1%ens5<0>", "Channel 00/0 : 1[1] -> 2[0] [send] via NET/Socket/1"],
        ("tcp", ["ens5"], None),
    ),
}


@pytest.mark.parametrize("case", NETWORKS)
def test_the_transport_is_read_from_any_release(imported, case):
    messages, network = NETWORKS[case]
    assert network_of(imported(job(*messages))) == network


def test_a_job_on_one_host_has_no_transport_to_fall_back_from(imported):
    text = job(NO_DEVICE, SOCKET, "Using network Socket").replace("birch", "alder")
    assert network_of(imported(text)) == (None, [], None)


def test_one_host_on_sockets_is_named(imported):
    text = "".join(said(rank, PORTS, "Using network IB") + joined(rank) for rank in (0, 1))
    text += "".join(said(rank, NO_DEVICE, SOCKET, "Using network Socket") + joined(rank) for rank in (2, 3))
    result = imported(text)
    assert network_of(result) == ("tcp", ["eth0"], NO_DEVICE)
    assert "sockets on birch" in result.notes


DRESSES = {
    "a log service's stamp": lambda text: written_by("2024-03-15T12:00:00.000Z | ", text),
    "a pod's name": lambda text: written_by("[pod/worker-0] ", text),
    "without NCCL, as before 2.3": lambda text: text.replace("NCCL INFO ", "INFO [1,0]<stdout>:"),
    "stuck to another line": lambda text: text.replace(
        "birch:73:9 [1] NCCL INFO ncc", "loss 0.5birch:73:9 [1] NCCL INFO ncc"
    ),
    "two messages in a line": lambda text: text.replace("Socket\n", "Socket "),
}


@pytest.mark.parametrize("dress", DRESSES)
def test_what_stands_around_a_message_changes_nothing(imported, dress):
    result = imported(DRESSES[dress](job(NO_DEVICE, SOCKET, "Using network Socket")))
    assert hosts_of_ranks(result) == HOSTS
    assert network_of(result) == ("tcp", ["eth0"], NO_DEVICE)


def test_smaller_communicators_do_not_renumber_the_ranks(imported):
    pairs = "".join(joined(rank, rank // 2, size=2) for rank in range(4))
    ends = "".join(
        said(rank, f"comm 0x5 rank {rank} nranks 4 cudaDev 0 busId {rank % 2}a000 - Destroy") for rank in range(4)
    )
    assert hosts_of_ranks(imported(job() + pairs + ends)) == HOSTS


def test_groups_without_a_common_communicator_are_added_up(imported):
    text = "".join(joined(rank, rank % 2, size=2) + joined(rank, rank // 2, size=2) for rank in range(4))
    assert hosts_of_ranks(imported(text)) == HOSTS


def test_a_job_that_was_started_again_has_its_later_hosts(imported):
    assert imported(job() + job().replace("birch", "cedar")).hosts == ["alder", "cedar"]


def test_one_file_for_each_rank_gives_the_whole_job(imported):
    files = [said(rank, SOCKET, "Using network Socket") + joined(rank) for rank in (3, 0, 2, 1)]
    result = imported(*files)
    assert hosts_of_ranks(result) == HOSTS
    assert result.launch.hosts_known
    assert result.launch.transport == "tcp"


def test_one_hosts_log_gives_the_other_hosts_only_if_it_counts_them(imported):
    text = joined(2) + joined(3)
    result = imported(text)
    assert (result.hosts, len(result.launch.ranks), result.launch.hosts_known) == (["birch"], 4, False)
    result = imported(text + said(2, "comm 0x5a rank 2 nRanks 4 nNodes 2 localRanks 2 localRank 0 MNNVL 0"))
    assert hosts_of_ranks(result) == ["host-0", "host-0", "birch", "birch"]


def test_a_training_log_and_the_messages_in_it_are_both_read(imported):
    result = imported(job(NO_DEVICE, SOCKET) + KERAS)
    assert [file.kind for file in result.launch.imported] == ["nccl", "keras"]
    assert (hosts_of_ranks(result), result.launch.transport) == (HOSTS, "tcp")
    assert result.column("steps", "step") == [99, 199, 299]
    with_sockets = OPENSEQ2SEQ.replace(FACTS, FACTS + "left:1:2 [0] NCCL INFO Using internal Network Socket\n")
    assert imported(with_sockets).launch.transport == "tcp"


def test_a_test_of_the_network_does_not_give_the_jobs_size(imported):
    result = imported(INPUTS / "nccl-tests.txt", job())
    assert hosts_of_ranks(result) == HOSTS
    assert result.launch.allreduce_bytes_per_s == pytest.approx(1.1e9, rel=1e-3)
    within_a_host = (INPUTS / "nccl-tests.txt").read_text().replace("birch", "alder")
    assert imported(within_a_host, job()).launch.allreduce_bytes_per_s is None


def test_a_watchdogs_timeout_is_the_jobs_end(imported):
    line = (
        "[rank1]:[E315 12:00:00.1 ProcessGroupNCCL.cpp:607] [Rank 1] Watchdog caught collective operation timeout: W\n"
    )
    assert imported(job() + line).launch.status == "failed"


def test_warnings_alone_are_quoted(imported):
    message = imported.error("alder:1:2 [0] bootstrap.cc:45 NCCL WARN Bootstrap : no socket interface found\n")
    assert "Its first warning is 'Bootstrap : no socket interface found'" in message
