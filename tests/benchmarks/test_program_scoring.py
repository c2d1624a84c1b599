"""The scoring of the benchmark on unmodified programs, and the form of its cases."""

import ast
import json

import pytest

from benchmarks.verdicts.programs import hangs, remedies, verdicts
from benchmarks.verdicts.programs.cases import case_sets
from benchmarks.verdicts.programs.jobs import SCRIPTS
from benchmarks.verdicts.programs.launches import Launch, copy_program
from benchmarks.verdicts.programs.outcomes import Outcome
from benchmarks.verdicts.programs.peer import with_marked_steps
from benchmarks.verdicts.programs.tables import share

CASES = {case.name: case for cases in case_sets().values() for case in cases}
SLOW_RANK_1 = CASES["DDP: slow storage on rank 1"]


def launch(folder, job, step_s, status=0):
    copy_program(job, folder)
    pace = {"steps": 90, "step_s": step_s, "examples_per_s": 32 / step_s}
    (folder / "output.txt").write_text(f'MISHAP {{"time_s": 1000}}\n[0]<stdout>:PACE {json.dumps(pace)}\n')
    return Launch(folder, status, ended_s=1020)


def location(file, text):
    lines = (SCRIPTS / file).read_text().splitlines()
    return {"file": file, "line": next(number for number, line in enumerate(lines, 1) if text in line)}


def outcome(folder, step_s=0.08, status=0, **changes):
    bottleneck = {"cause": "input", "ranks": [1], "location": location("clips.py", "time.sleep(")} | changes
    faulty = launch(folder / "fault", SLOW_RANK_1.job, step_s, status)
    return Outcome(SLOW_RANK_1, faulty, launch(folder / "twin", SLOW_RANK_1.twin, 0.05), {"bottleneck": bottleneck})


def own_sources(script):
    """The texts of a script and of the modules beside it that it imports."""
    source = script.read_text()
    sources = {script.name: source}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or node.names[0].name
            assert not module.startswith(("hvbench", "benchmarks"))
            for file in (SCRIPTS / f"{module}.py", script.with_name(f"{module}.py")):
                if file.exists():
                    sources |= own_sources(file)
    return sources


@pytest.mark.parametrize("case", [*CASES.values(), *hangs.HANGS], ids=lambda case: case.name)
def test_a_program_is_apart_from_hvbench_and_has_its_line_at_fault_once(case):
    program = "\n".join(own_sources(case.job.script).values())
    assert case.line is None or program.count(case.line) == 1


def test_jobs_that_differ_have_different_folders():
    jobs = {job for case in CASES.values() for job in (case.job, case.twin) if job}
    assert len({job.name for job in jobs}) == len(jobs)


@pytest.mark.parametrize(
    ("changes", "results"),
    [
        ({}, ["1 of 1", "1 of 1"]),
        ({"cause": "straggler"}, ["0 of 1", "1 of 1"]),
        ({"ranks": []}, ["0 of 1", "1 of 1"]),
        ({"location": None}, ["1 of 1", "0 of 1"]),
        ({"location": location("ddp.py", "enumerate(loader")}, ["1 of 1", "0 of 1"]),
        ({"location": location("clips.py", "time.sleep(") | {"file": "/lib/other/clips.py"}}, ["1 of 1", "0 of 1"]),
        ({"status": 1}, ["0 of 1", "0 of 1"]),
        ({"step_s": 0.059}, []),
    ],
)
def test_a_costly_fault_is_scored_on_cause_and_ranks_and_on_its_line(tmp_path, changes, results):
    rows = verdicts.targets("development", [outcome(tmp_path, **changes)])
    assert [row.result for row in rows if row.measure.startswith(("Right cause", "Right line"))] == results


@pytest.mark.parametrize(
    ("cause", "alerts", "is_quiet"), [("compute", [], True), ("input", [], False), ("compute", ["slowdown"], False)]
)
def test_a_cause_or_an_alert_on_a_healthy_run_is_an_alarm(tmp_path, cause, alerts, is_quiet):
    report = {"bottleneck": {"cause": cause}, "alerts": [{"kind": kind} for kind in alerts]}
    assert Outcome(CASES["DDP"], launch(tmp_path, CASES["DDP"].job, 0.05), None, report).is_quiet == is_quiet


def test_the_suggestion_that_a_remedy_makes_first_is_followed():
    case = CASES["DDP: gc.collect() in the loop"]
    assert case.following("Drop gc.collect(), or call gc.freeze()").options.endswith("--collect-every 0")
    assert case.following("Call gc.freeze() before gc.collect()").options.endswith("--freeze")
    assert case.following("Buy a faster machine") is None
    assert SLOW_RANK_1.following("Set num_workers=4").options.endswith("--workers 4")
    assert CASES["DDP: link of 300 Mbit/s"].following("Give each host a link that carries 1 Gbit/s").link_mbit == 1000


@pytest.mark.parametrize(("step_s", "is_in_range"), [(0.07, False), (0.05, True), (0.04, False)])
def test_a_gain_below_or_above_its_range_is_a_miss(tmp_path, step_s, is_in_range):
    remedy = {"speedup": 1.6, "speedup_low": 1.3, "speedup_high": 1.7}
    trial = remedies.Trial(outcome(tmp_path), remedy, launch(tmp_path / "remedied", SLOW_RANK_1.job, step_s))
    assert trial.is_in_range == is_in_range


@pytest.mark.parametrize(
    ("ranks", "time_s", "result"),
    [([1], 1014, "1 of 1"), ([1], 1016, "0 of 1"), ([1], 999, "0 of 1"), ([0, 1], 1006, "0 of 1")],
)
def test_a_hang_must_be_named_with_its_rank_alone_and_in_time(tmp_path, ranks, time_s, result):
    hang = next(hang for hang in hangs.HANGS if hang.name == "DDP: rank 1 sleeps")
    report = {"run": {"fault": {"ranks": ranks}}, "alerts": [{"kind": "hang", "time_s": time_s}]}
    assert hangs.targets([hangs.HangOutcome(hang, launch(tmp_path, hang.job, 0.05), report)])[0].result == result


def test_a_share_has_wilsons_interval():
    (row,) = share("Right", [True] * 19 + [False], 0.95)
    assert (row.interval, row.met) == ("76% to 99%", "not shown")


def test_traceml_gets_the_whole_body_of_the_training_loop():
    marked = ast.parse(with_marked_steps((SCRIPTS / "fsdp.py").read_text(), CASES["FSDP"].job.training_loop))
    (loop,) = [node for node in marked.body if isinstance(node, ast.For)]
    (block,) = loop.body
    assert ast.unparse(block.items[0]) == "traceml.trace_step(model)"
    assert len(block.body) == 5
