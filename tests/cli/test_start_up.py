import os
import pty
import subprocess
import sys

import pytest

from tests.support.launch import run


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["train", "--help"],
        ["schedule", "deep-mnist"],
        ["data", "prepare", "CORPUS"],
        ["submission", "check", "template"],
        ["tune", "adam", "template", "-w", "mnist-mlp", "--data", "NEW", "--dry-run"],
    ],
    ids=" ".join,
)
def test_commands_that_do_not_train_do_not_import_tensorflow(arguments, toy_corpus, tmp_path):
    """The commands of a light install are tested in an environment that has no TensorFlow."""
    paths = {"CORPUS": toy_corpus, "NEW": tmp_path / "new"}
    imports = run(sys.executable, "-X", "importtime", "-m", "hvbench", *(paths.get(a, a) for a in arguments)).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "hvbench.cli.main" in modules
    assert not modules & {"tensorflow", "horovod", "keras"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "transformer"], "The presets: amazon-670k, cifar-resnet18"),
        (["train", "deep-mnist", "--resume"], "--resume needs --run-dir"),
        (["train", "deep-mnist", "--steps", "0"], "steps = 0"),
        (["report", "nowhere"], "does not exist"),
        (["predict", "nowhere", "--link", "100"], "not a rate with a unit"),
        (["compare", "one"], "two runs or more"),
        (["compare", "one", "two", "--max-slowdown", "0.05"], "Write it like 5%"),
        (["netbench", "--max-size", "lots"], "not a size"),
        (["monitor", "--", "no-such-program"], "not a program on PATH"),
        (["monitor", "--profile", "slow"], "The profiles: fine, job, node"),
        (["monitor", "--prometheus", "http"], "neither PORT nor ADDRESS:PORT"),
        (["watch", "nowhere"], "does not exist"),
        (["score", "."], "holds no tuning"),
        (["submission", "check", "nowhere"], "does not exist"),
        (["evaluate", "."], "not a run directory"),
        (["checkpoint", "size", "nowhere"], "no checkpoint at nowhere"),
        (["data", "stats", "nowhere"], "no data at"),
        (["data", "fetch", "imagenet"], "Choose from: mnist, multi30k, wmt16"),
        (["schedule", "deep-mnist", "--plot", "nowhere/rate.png"], "No such file or directory"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (line,) = cli.error(*arguments).splitlines()
    assert message in line


def test_progress_is_a_bar_with_an_eta_on_a_terminal_and_lines_elsewhere():
    script = (
        "import time; from hvbench.terminal import Progress\n"
        "with Progress('step', 9, every_s=0) as p: p.update(1); time.sleep(0.3); p.update(2, '[red]')"
    )
    first, second = run(sys.executable, "-c", script).stdout.splitlines()
    assert first == "step 1/9"
    assert second.startswith("step 2/9  [red]  ETA ")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    subprocess.run([sys.executable, "-c", script], stdout=terminal, stderr=terminal, env=environment, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "━" in shown
    assert "[red]  ETA" in shown
