import pytest

TABLE = """\
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 418.67       Driver Version: 418.67       CUDA Version: 10.1     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|===============================+======================+======================|
|   0  Test GPU            Off  | 00000000:00:01.0 Off |                    0 |
| N/A   40C    P0   {watts:3}W / 250W |  15000MiB / 16000MiB |    100%      Default |
+-------------------------------+----------------------+----------------------+
"""
FACTS = ["--parameters", 60_880_896, "--ranks", 4, "--hosts", 2, "--step-time", 1.714]


def report_on(cli, folder, watts, *options):
    (folder / "smi.txt").write_text(TABLE.format(watts=watts))
    cli.text("import", folder / "smi.txt", "--run-dir", folder / "run", *options)
    return cli.json("report", folder / "run")


def test_the_arithmetic_exposes_a_link_that_cannot_carry_the_gradients(cli, tmp_path):
    report = report_on(cli, tmp_path, 43, *FACTS, "--link", "1gbit")
    assert report["network"]["expected_bytes_per_step"] == 1.5 * 4 * 60_880_896
    assert report["network"]["needed_bytes_per_s"] == pytest.approx(213.1e6, rel=1e-3)
    assert (report["network"]["measured_bytes_per_step"], report["bottleneck"]["cause"]) == (None, "link")
    for words in ("about 213 MB/s", "1 Gbit/s cannot carry this", "2.92 s", "43 W of 250 W, which suggests waiting"):
        assert words in report["bottleneck"]["summary"]


@pytest.mark.parametrize(
    ("watts", "options", "cause", "words"),
    [
        (43, [*FACTS, "--link", "100gbit"], "communication", "A slow rank would look the same"),
        (240, [*FACTS, "--link", "100gbit"], "compute", "would then be busy for 2% of each step"),
        (240, [*FACTS, "--link", "2gbit"], "compute", "would then be busy for 85% of each step"),
        (43, ["--ranks", 1], "unknown", "suggests waiting"),
        (120, ["--ranks", 4], "unknown", "--parameters, --hosts, --step-time, --link"),
    ],
)
def test_other_facts_give_other_verdicts(cli, tmp_path, watts, options, cause, words):
    bottleneck = report_on(cli, tmp_path, watts, *options)["bottleneck"]
    assert bottleneck["cause"] == cause
    assert words in bottleneck["summary"]


def test_real_logs_mixed_give_a_report_and_no_training_command_takes_them(cli, tmp_path, shared):
    files = ["openseq2seq/38s-per-step.out", "nvidia-smi/driver-418-table.txt", "nmon/linux.nmon", "sar/dev.txt"]
    cli.text("import", *(shared / "samples" / name for name in files), "--run-dir", tmp_path / "run")
    printed = cli.text("report", tmp_path / "run")
    assert "60,880,896 parameters" in printed
    assert "BLEU 22.8" in printed
    assert "nan" not in printed
    assert "None" not in printed
    assert cli.json("trace", tmp_path / "run")["events"] > 75
    assert "needs a run of `hvbench train`" in cli.error("evaluate", tmp_path / "run")
    assert cli.json("predict", tmp_path / "run")["measured_points"] == 1
