"""`dcgmi dmon`."""

import pytest

from tests.importers.logs import INPUTS, MIB, NOON_S, written_by

SAMPLE = INPUTS / "dcgmi-dmon.txt"
WITH_FACTS = """\
#Entity   DVNAM                  GRACT   POWER     EPLMT     FBUSD   TOTEC     DVCCTR
ID                                       W         W                 mJ
GPU 0     NVIDIA A100 80GB PCIe  N/A     280.500   300.000   1000    5000000   0
GPU 0     NVIDIA A100 80GB PCIe  0.990   290.500   300.000   1000    5600000   4
"""


def test_busy_gpus_with_little_activity_are_waiting(imported):
    result = imported(SAMPLE, "--ranks", 2)
    assert result.launch.imported[0].summary == "3 samples of 2 GPUs"
    for gpu in result.findings["gpus"]:
        assert (gpu["utilization_mean_pct"], gpu["sm_activity_mean_pct"], gpu["power_mean_w"]) == (100, 5, 80)
        assert gpu["waiting_share"] == 1
    assert result.findings["bottleneck"]["cause"] == "communication"


def test_fields_get_the_units_of_the_table(imported):
    result = imported(WITH_FACTS)
    (gpu,) = result.launch.hosts[0].gpus
    assert (gpu.name, gpu.power_limit_w) == ("NVIDIA A100 80GB PCIe", 300)
    assert result.column("gpus", "utilization_pct") == [None, 99]
    assert result.column("gpus", "memory_used_bytes") == [1000 * MIB] * 2
    assert result.column("gpus", "energy_j") == [5000, 5600]
    assert result.column("gpus", "throttle_reasons") == [0, 4]


def test_a_pasted_command_gives_the_host_and_the_interval(imported):
    text = f"me@alder:~$ dcgmi dmon -e 203,1002,1003,1004,155 -d 500\n{SAMPLE.read_text()}"
    result = imported(text)
    assert (result.hosts, result.wall_s, result.launch.gpu_times_known) == (["alder"], 1, True)
    assert imported(text, "--interval", 5).wall_s == 10


def test_times_that_a_pipe_put_before_the_lines_are_read(imported):
    lines = SAMPLE.read_text().splitlines(keepends=True)
    result = imported("".join(f"2024-03-15 12:00:0{number // 2} {line}" for number, line in enumerate(lines)))
    assert result.column("gpus", "time_s", index=0) == [NOON_S + 1, NOON_S + 2, NOON_S + 3]


def test_pdsh_prefixes_are_hosts(imported):
    text = SAMPLE.read_text()
    assert imported(written_by("alder: ", text) + written_by("birch: ", text)).hosts == ["alder", "birch"]


@pytest.mark.parametrize("header", ["# Entity  SMACT  POWER\n      Id\n   GPU 3", "# GPU  SMACT  POWER\n  Id\n    3"])
def test_older_releases_have_other_headings(imported, header):
    assert imported(f"{header}  0.500  70.000\n").column("gpus", "sm_activity_pct", index=3) == [50]


def test_a_mig_slice_is_not_taken_for_the_gpu_with_its_number(imported):
    text = "#Entity  SMACT\nID\nGPU 0    0.100\nGPU-I 0  0.700\nGPU-CI 0  0.700\n"
    result = imported(text)
    assert result.column("gpus", "sm_activity_pct") == [10]
    assert "MIG" in result.notes
    assert "MIG slices are not read" in imported.error(text.replace("0.100", "N/A"))


def test_fields_that_no_table_holds_get_the_command_that_records_others(imported):
    assert "dcgmi dmon -e 203" in imported.error("#Entity  FANSP\nID\nGPU 0    40\n")
