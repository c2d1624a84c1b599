"""A node of eight like cards, read through the real nvidia-ml-py from a library that stands in for the driver."""

import json
import sys

import pynvml
import pytest

from hvbench.monitors import gpu_traffic
from hvbench.monitors.gpu_visibility import ListedCard, visible_slices_by_card
from tests.support import fake_nvidia
from tests.support.launch import run

# It describes the job's GPUs, and samples them three times by a clock that moves 2 s each time.
JOB = """
import json, sys, time
from hvbench.monitors.gpu import GpuSampler
from hvbench.monitors.gpu_inventory import describe_gpus
from hvbench.monitors.sampler import Watch

cards, environments = json.loads(sys.argv[1])
gpus = describe_gpus({rank: f"0000:{card}0:00.0" for rank, card in enumerate(cards)}, environments)
slices = [uuid for gpu in gpus for uuid in gpu.mig_slices]
sampler = GpuSampler(Watch("", 1, 0, [], [gpu.index for gpu in gpus], mig_slices=slices))
samples = []
for now_s in (0, 2, 4):
    time.monotonic = lambda: now_s
    samples += sampler.sample()
print(json.dumps([gpus, samples], default=vars))
"""
GIB = 2**30
TRAFFIC = ("pcie_sent_bytes", "pcie_received_bytes", "nvlink_sent_bytes", "nvlink_received_bytes")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    driver = fake_nvidia.build(tmp_path_factory.mktemp("node"), source="fake_gpu_node.c")

    def job(cards=(), visible=(None,), **kind_of_node):
        environments = [{} if names is None else {"CUDA_VISIBLE_DEVICES": names} for names in visible]
        arguments = json.dumps([cards, environments])
        return json.loads(run(sys.executable, "-c", JOB, arguments, env=driver | kind_of_node).stdout)

    return job


def test_a_commands_gpus_are_those_that_its_processes_are_shown(node):
    gpus, samples = node(visible=["5", "GPU-a2"])
    assert [gpu["index"] for gpu in gpus] == [2, 5]
    assert {sample["index"] for sample in samples} == {2, 5}
    assert (gpus[0]["power_limit_w"], gpus[0]["default_power_limit_w"], gpus[0]["has_mig"]) == (500, 700, False)


def test_numbers_count_only_the_cards_that_a_device_control_group_leaves(node):
    gpus, _ = node(visible=["0,1"], NODE_OPEN="467")
    assert [gpu["index"] for gpu in gpus] == [4, 6]


LIKE_CARDS = [ListedCard(index, "H100", f"GPU-a{index}f") for index in range(4)]
SPLIT_CARD = ListedCard(0, "H100", "GPU-a0f", {"MIG-b0f": "MIG-GPU-a0f/1/0", "MIG-b1f": "MIG-GPU-a0f/2/0"})


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("2,1", [1, 2]),
        (" 3 , 00", [0, 3]),
        ("0,2,-1,1", [0, 2]),
        ("1,4,2", [1]),
        ("GPU-a3f,GPU-a1", [1, 3]),
        ("GPU-a", []),
        ("", []),
        ("NoDevFiles", []),
        ("²", []),
        pytest.param("9" * 5000, [], id="a very long number"),
    ],
)
def test_visible_devices_are_read_as_cuda_reads_them(names, expected):
    assert sorted(visible_slices_by_card(LIKE_CARDS, [{"CUDA_VISIBLE_DEVICES": names}])) == expected


@pytest.mark.parametrize("name", ["MIG-b1f", "MIG-b1", "MIG-GPU-a0f/2/0"])
def test_a_slice_is_known_by_either_of_its_names(name):
    assert visible_slices_by_card([SPLIT_CARD], [{"CUDA_VISIBLE_DEVICES": name}]) == {0: {"MIG-b1f"}}


def test_among_unlike_cards_a_number_rules_none_out_unless_cuda_counts_by_address():
    cards = [ListedCard(0, "T400", "GPU-a0"), ListedCard(1, "H100", "GPU-a1")]
    environment = {"CUDA_VISIBLE_DEVICES": "0"}
    assert sorted(visible_slices_by_card(cards, [environment])) == [0, 1]
    assert sorted(visible_slices_by_card(cards, [environment | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}])) == [0]


@pytest.mark.parametrize(
    ("nvlink", "cards", "expected"),
    [
        ("switch", [2, 5], True),
        ("switch", [3], True),
        ("ring", [0, 2, 1, 3], True),
        ("pairs", [2, 3], True),
        ("pairs", [0, 1, 2, 3], False),
        ("pairs", [0], False),
        ("none", [0, 1], False),
    ],
)
def test_nvlink_counts_if_it_joins_all_of_the_jobs_gpus(node, nvlink, cards, expected):
    gpus, _ = node(cards, NODE_NVLINK=nvlink)
    assert [gpu["has_nvlink"] for gpu in gpus] == [expected] * len(cards)


def test_traffic_is_summed_from_the_rates_where_the_card_has_them(node):
    _, samples = node([1])
    mib_per_s = (20, 21, 61, 60)  # The stand-in's rates are their ids.
    assert [samples[-1][column] for column in TRAFFIC] == [4 * rate * 2**20 for rate in mib_per_s]


def test_without_rates_the_pcie_counters_go_on_past_their_wrap(node):
    _, samples = node([1], NODE_NO_GPM="1")
    assert [sample["pcie_sent_bytes"] for sample in samples] == [3e9, 6e9, 9e9]
    assert [samples[-1][column] for column in TRAFFIC[1:]] == [3e9, 138 * 1024, 139 * 1024]


def test_the_counters_of_nvlink_5_are_summed_over_the_links_that_are_up(node):
    _, samples = node([1], NODE_NO_GPM="1", NODE_NVLINK="5")
    assert [samples[-1][column] for column in TRAFFIC[2:]] == [3 * 202, 3 * 204]


def test_the_ids_of_the_fields_are_those_of_nvidias_module():
    ours = [gpu_traffic.PCIE_FIELDS, gpu_traffic.NVLINK_KIB_FIELDS, gpu_traffic.NVLINK_5_FIELDS]
    assert [list(fields.values()) for fields in ours] == [
        [pynvml.NVML_FI_DEV_PCIE_COUNT_TX_BYTES, pynvml.NVML_FI_DEV_PCIE_COUNT_RX_BYTES],
        [pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX],
        [pynvml.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, pynvml.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES],
    ]


def test_a_slice_has_its_own_memory_and_load_and_the_cards_power(node):
    [gpu], samples = node([0], visible=["MIG-b2-slice"], NODE_SLICES="012")
    assert (gpu["name"], gpu["has_mig"], gpu["mig_slices"]) == ("Test GPU MIG 1g.10gb", True, ["MIG-b2-slice"])
    assert gpu["memory_total_bytes"] == 10 * GIB
    assert samples[-1] == {
        "index": 0,
        "power_w": 400,
        "memory_used_bytes": 3 * GIB,
        "utilization_pct": 31,
        "sm_activity_pct": 32,
        "sm_occupancy_pct": 33,
        "tensor_activity_pct": 35,
    }


def test_two_ranks_slices_of_one_card_are_taken_together(node):
    [gpu], samples = node([0, 0], visible=["MIG-b0", "MIG-GPU-a0-card/3/0"], NODE_SLICES="012")
    assert (gpu["ranks"], gpu["memory_total_bytes"]) == ([0, 1], 20 * GIB)
    assert (samples[-1]["memory_used_bytes"], samples[-1]["utilization_pct"]) == (4 * GIB, 21)


@pytest.mark.parametrize(("places", "slices", "used_bytes"), [("1", ["MIG-b1-slice"], 2 * GIB), ("012", [], None)])
def test_a_slice_that_is_not_named_is_known_only_if_it_is_the_only_one(node, places, slices, used_bytes):
    [gpu], samples = node([0], NODE_SLICES=places, NODE_NO_GPM="1")
    assert (gpu["has_mig"], gpu["mig_slices"]) == (True, slices)
    assert samples[-1].get("memory_used_bytes") == used_bytes
    assert "utilization_pct" not in samples[-1]
