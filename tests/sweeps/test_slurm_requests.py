"""What a sweep asks Slurm for, given what its partitions have."""

import pytest

from hvbench.config.sweep import sweep_config
from hvbench.sweeps.request import SweepRequest
from hvbench.sweeps.slurm_options import overruling_variables
from hvbench.sweeps.slurm_partitions import MemoryLimit, Node, Partitions, with_devices_decided
from hvbench.sweeps.slurm_script import jobs_of, options_of
from tests.support.sweeps import write_sweep

NODES = {
    "cpu": [Node("(null)", 8, 64_000)] * 2,
    "gpu": [Node("gpu:a100:4(S:0-1),shard:8", 8, 64_000)] * 2,
    "mixed": [Node("(null)", 8, 64_000), Node("gpu:t4:2", 8, 64_000)],
}


def planned(file):
    return SweepRequest(str(file), run_dir=file.parent / "sweep", on_slurm=True, command=["hvbench"]).plan()


def settled(file):
    sweep, manifest = planned(file)
    return with_devices_decided(sweep, manifest, Partitions(NODES, "cpu", sweep_config(manifest.definition).slurm))


def options_for(tmp_path, matrix, **slurm):
    manifest = settled(write_sweep(tmp_path / "s.json", matrix, slurm=slurm))
    (job,) = jobs_of(manifest)
    return options_of(job, job.runs, sweep_config(manifest.definition).slurm)


@pytest.mark.parametrize(
    ("matrix", "slurm", "gres"),
    [
        ({"ranks": [1, 2]}, {"partition": "gpu"}, ["--gres=gpu:2"]),
        ({}, {"partition": "mixed", "gpu_type": "t4"}, ["--gres=gpu:t4:1"]),
        ({}, {"partition": "cpu,gpu"}, ["--gres=gpu:1"]),
        ({}, {"options": ["--partition=gpu"]}, ["--gres=gpu:1"]),
        ({}, {}, []),
        ({"device": "cpu"}, {"partition": "gpu"}, []),
        ({}, {"partition": "gpu", "options": ["--gres=scratch:10"]}, ["--gres=gpu:1,scratch:10"]),
        ({}, {"partition": "gpu", "options": ["--gres=gpu:4"]}, ["--gres=gpu:4"]),
        ({}, {"partition": "gpu", "options": ["--gpus-per-node=4"]}, []),
    ],
)
def test_a_job_asks_for_its_gpus_by_name(tmp_path, matrix, slurm, gres):
    assert [option for option in options_for(tmp_path, matrix, **slurm) if option.startswith("--gres")] == gres


def test_settling_auto_renames_neither_runs_nor_jobs(tmp_path):
    sweep, before = planned(write_sweep(tmp_path / "s.json", {"ranks": [1, 2]}, slurm={"partition": "gpu"}))
    after = with_devices_decided(sweep, before, Partitions(NODES, None, sweep_config(before.definition).slurm))
    assert [point.settled_device for point in after.points] == ["gpu", "gpu"]
    assert [point.with_id().id for point in after.points] == [point.id for point in before.points]
    assert [job.name for job in jobs_of(after)] == [job.name for job in jobs_of(before)]


def test_a_model_for_cpus_stays_on_them_beside_gpus(tmp_path):
    file = tmp_path / "s.toml"
    file.write_text('[slurm]\npartition = "gpu"\n[matrix]\nworkload = "mnist-dense"\ndevice = "auto"\nsteps = 5\n')
    assert [point.settled_device for point in settled(file).points] == ["cpu"]


def test_a_job_takes_all_memory_unless_the_user_names_some(tmp_path, monkeypatch):
    assert "--mem=0" in options_for(tmp_path, {})
    assert "--mem=0" not in options_for(tmp_path, {}, options=["--mem-per-cpu=2G"])
    monkeypatch.setenv("SBATCH_MEM_PER_NODE", "8G")
    assert "--mem=0" not in options_for(tmp_path, {})


@pytest.mark.parametrize(
    ("limit", "option"),
    [
        (None, "--mem=0"),
        (MemoryLimit(100_000, is_per_cpu=False), "--mem=0"),
        (MemoryLimit(8_000, is_per_cpu=True), "--mem=0"),
        (MemoryLimit(20_000, is_per_cpu=False), "--mem=20000"),
        (MemoryLimit(2_000, is_per_cpu=True), "--mem-per-cpu=2000"),
    ],
)
def test_all_memory_is_what_the_partition_allows(tmp_path, limit, option):
    _, manifest = planned(write_sweep(tmp_path / "s.json", {}))
    partitions = Partitions({"cpu": [Node("(null)", 8, 64_000, limit)]}, "cpu", sweep_config(manifest.definition).slurm)
    assert partitions.memory_option_for(manifest.points[0]) == option


def test_only_variables_that_the_script_has_a_line_for_are_dropped(tmp_path):
    dropped = set(overruling_variables(options_for(tmp_path, {}, options=["--qos=high"])))
    assert dropped >= {"SBATCH_JOB_NAME", "SBATCH_TIMELIMIT", "SBATCH_QOS", "SBATCH_NO_REQUEUE"}
    assert dropped.isdisjoint({"SBATCH_PARTITION", "SBATCH_ACCOUNT", "SBATCH_RESERVATION"})
