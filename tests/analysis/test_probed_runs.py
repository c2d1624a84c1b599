"""The causes, lines and remedies that need the probe's records, on made-up runs."""

import numpy as np
import pandas as pd
import pytest

from hvbench.errors import UserError
from hvbench.probe.booking import is_sampled, rows_in_sample
from hvbench.rundir import tables
from hvbench.rundir.layout import rank_lines
from hvbench.rundir.lines import TimeAtLine, append_totals
from hvbench.rundir.manifest import Location, ProgramFacts, RaisedAlert
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import EPOCH_S, GRADIENT_BYTES, report_of, worded_report_of, write_launch

DDP = ProgramFacts(framework="pytorch", parallelism="ddp", loader_workers=0)
KERAS = ProgramFacts(framework="tensorflow", parallelism="horovod", trainer="keras")
STEPS = np.arange(50)


def at(line, text="work()"):
    return Location(file="/job/train.py", line=line, function="main", text=text)


def probed(path, columns=(), lines=(), program=DDP, alerts=(), steps=STEPS, exchange_s=0.1, **settings):
    """Two ranks that compute for 1 s. `columns` and `lines` are by rank; times in `columns` are added to the step."""

    def as_monitored(launch):
        launch.source, launch.config, launch.preset, launch.data = "monitor", {}, None, None
        launch.program, launch.alerts, launch.end_step = program, list(alerts), int(steps[-1]) + 1

    write_launch(path, compute_s=(1.0, 1.0), hosts=("a",), steps=1, sampled=False, facts=as_monitored, **settings)
    folder = path / "launch-0/host-0"
    frames = []
    for rank in (0, 1):
        zeros = dict.fromkeys(("input_s", "update_s", *tables.PARTS_OF_OTHER), 0.0)
        usual = {"step": steps, "rank": rank, "compute_s": 1.0, "exchanged_bytes": GRADIENT_BYTES}
        frame = pd.DataFrame(usual | zeros | dict(columns).get(rank, {}))
        frame["other_s"] = frame[list(tables.PARTS_OF_OTHER)].sum(axis=1)
        frames.append(frame.assign(compute_cpu_s=frame["compute_s"]))
    busy_s = [frame[["input_s", "compute_s", "other_s"]].sum(axis=1) for frame in frames]
    step_s = np.maximum(*busy_s) + exchange_s
    times_s = EPOCH_S + (step_s * frames[0].get("sampled_from", 1)).cumsum().shift(fill_value=0)
    for rank, frame in enumerate(frames):
        frame = frame.assign(time_s=times_s, step_s=step_s, wait_s=step_s - busy_s[rank])
        frame.reindex(columns=tables.STEPS.columns).to_csv(folder / f"steps-rank-{rank}.csv", index=False)
        totals = [TimeAtLine(phase=phase, location=line, seconds=s) for phase, line, s in dict(lines).get(rank, [])]
        append_totals(folder, rank, EPOCH_S, totals)
    return path


def on_both(value):
    return {0: value, 1: value}


def bottleneck_of(path):
    return report_of(read_run(path))["bottleneck"]


EVERY_FIFTH = 2.0 * (STEPS % 5 == 0)
TURNS = {rank: {"compute_s": 1.0 + (rank == STEPS % 2), "input_values": 1 + (rank == STEPS % 2)} for rank in (0, 1)}
CASES = {
    "collections on one rank": (
        {"columns": {1: {"gc_s": EVERY_FIFTH}}, "lines": {1: [("gc", at(3), 9)]}},
        ("garbage_collection", [1], 3, "gc.freeze()"),
    ),
    "a call of the collector": (
        {"columns": on_both({"gc_s": 0.5}), "lines": on_both([("gc", at(4, "gc.collect()"), 9)])},
        ("garbage_collection", [], 4, "Take `gc.collect()` out of the loop"),
    ),
    "workers that start anew": (
        {
            "columns": on_both({"input_s": EVERY_FIFTH, "loader_starts": EVERY_FIFTH / 2}),
            "lines": on_both([("input", at(2), 9)]),
        },
        ("input", [], 2, "Keep the workers from one epoch to the next"),
    ),
    "torch.compile": (
        {"columns": on_both({"compile_s": EVERY_FIFTH}), "lines": on_both([("compile", at(5), 9)])},
        ("recompilation", [], 5, "dynamic=True"),
    ),
    "tf.function": (
        {"columns": on_both({"compile_s": 1.0}), "program": KERAS},
        ("recompilation", [], None, "input_signature"),
    ),
    "long and short batches": ({"columns": TURNS}, ("uneven_work", [], None, "similar length")),
    "the line that only the slow rank has": (
        {
            "columns": {1: {"compute_s": 1.5}},
            "lines": {0: [("compute", at(6), 50)], 1: [("compute", at(6), 51), ("compute", at(7), 25)]},
        },
        ("straggler", [1], 7, "at that line"),
    ),
    "a rank that is slower at every line": (
        {
            "columns": {1: {"compute_s": 1.5}},
            "lines": {rank: [("compute", at(6), 40 + 20 * rank), ("compute", at(7), 10 + 5 * rank)] for rank in (0, 1)},
        },
        ("straggler", [1], None, "lscpu"),
    ),
    "input without workers": (
        {"columns": on_both({"input_s": 3.0}), "lines": on_both([("input", at(8), 150)])},
        ("input", [], 8, "num_workers=4"),
    ),
    "input in a worker": (
        {
            "columns": on_both({"input_s": 1.0}),
            "lines": on_both([("input", at(8), 55), ("loader", at(9), 110)]),
            "program": DDP.model_copy(update={"loader_workers": 2, "trainer": "transformers"}),
        },
        ("input", [], 9, "dataloader_num_workers=5"),
    ),
    "an exchange after every pass": (
        {"columns": on_both({"exchanges": 4, "exchanged_bytes": 4 * GRADIENT_BYTES}), "exchange_s": 2.0},
        ("communication", [], None, "last of a step's 4 passes: run the others, forward and backward, under `with"),
    ),
    "FSDP exchanges in every pass": (
        {
            "columns": on_both({"exchanges": 4}),
            "exchange_s": 2.0,
            "program": ProgramFacts(framework="pytorch", parallelism="fsdp"),
        },
        ("communication", [], None, "`set_requires_gradient_sync(False)`"),
    ),
    "two models that each exchange once": (
        {"columns": on_both({"exchanges": 2}), "exchange_s": 2.0},
        ("communication", [], None, "4 times as many examples"),
    ),
    "a collective for each metric": (
        {
            "columns": on_both({"small_collectives": 50, "small_wait_s": 0.5}),
            "lines": on_both([("wait", at(2), 5), ("small_wait", at(3), 1)]),
            "exchange_s": 0.6,
        },
        ("communication", [], 3, "into one tensor"),
    ),
    "a buffer that is broadcast before each pass": (
        {"columns": on_both({"buffer_wait_s": 0.5}), "exchange_s": 0.6},
        ("communication", [], None, "`broadcast_buffers=False`"),
    ),
    "batch norm's small buffers": (
        {"columns": on_both({"buffer_wait_s": 0.01}), "exchange_s": 2.0},
        ("communication", [], None, "4 times as many examples"),
    ),
    "one late compilation": (
        {"columns": on_both({"compile_s": 60.0 * (STEPS == 30)})},
        ("compute", [], None, ""),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cause_its_ranks_its_line_and_its_first_remedy(tmp_path, name):
    settings, (cause, ranks, line, words) = CASES[name]
    found = bottleneck_of(probed(tmp_path, **settings))
    assert (found["cause"], found["ranks"]) == (cause, ranks), found
    assert (found["location"] or {}).get("line") == line
    assert words in found["remedies"][0]["change"]


@pytest.mark.parametrize("name", ["collections on one rank", "torch.compile", "long and short batches"])
def test_the_cost_is_what_predict_gains(tmp_path, cli, name):
    found = bottleneck_of(probed(tmp_path, **CASES[name][0]))
    speedup = cli.json("predict", tmp_path, "--without", found["cause"])["speedup"]
    assert speedup == pytest.approx(1 / (1 - found["share"]))
    assert speedup == pytest.approx(2.1 / 1.6 if "batches" in name else 1.5 / 1.1)


@pytest.mark.parametrize(("framework", "cause"), [("pytorch", "cpu_contention"), ("tensorflow", "compute")])
def test_more_threads_than_cores_cost_only_where_they_spin(tmp_path, framework, cause):
    def with_two_threads(launch):
        launch.program = ProgramFacts(framework=framework)
        for rank in launch.ranks:
            rank.threads = 2

    def taking_turns(rank, age_s):
        return {"thread_running_s": age_s / 2, "thread_queued_s": age_s / 2, "allowed_cores": 2}

    found = bottleneck_of(write_launch(tmp_path, exchange_s=0.01, facts=with_two_threads, process=taking_turns))
    assert found["cause"] == cause
    assert ("set_num_threads(1)" in found["advice"]) == (framework == "pytorch")


def test_cores_that_the_jobs_own_workers_take_are_a_cost_of_the_input(tmp_path):
    folder = write_launch(tmp_path, input_s=(0.01,) * 4, foreign_cores=1.0) / "launch-0"
    assert bottleneck_of(tmp_path)["cause"] == "cpu_contention"
    share = bottleneck_of(tmp_path)["share"]
    for path in folder.glob("*/steps-rank-*.csv"):
        pd.read_csv(path).assign(loader_cpu_s=0.5 * 1.11).to_csv(path, index=False)

    found = bottleneck_of(tmp_path)

    assert (found["cause"], found["ranks"]) == ("input", [])
    assert found["share"] == pytest.approx(share, abs=0.02)
    assert found["remedies"][0]["change"].startswith("Make each batch cheaper")


@pytest.mark.parametrize(("parallelism", "cause"), [("ddp", "communication"), ("horovod", "link")])
def test_spinning_on_a_full_link_is_not_taken_for_copying(tmp_path, parallelism, cause):
    def with_program(launch):
        launch.program = ProgramFacts(framework="pytorch", parallelism=parallelism)

    write_launch(tmp_path, exchange_s=1.3, exchange_cpu_s=1.2, link_bits_per_s=1e9, facts=with_program)
    assert bottleneck_of(tmp_path)["cause"] == cause


def test_work_that_is_dealt_out_evenly_takes_the_mean_time(tmp_path):
    probed(tmp_path, {0: {"input_values": 100}, 1: {"input_values": 300, "compute_s": 3.0}})
    found = bottleneck_of(tmp_path)
    assert (found["cause"], found["ranks"]) == ("straggler", [1])
    assert found["remedies"][0]["speedup"] == pytest.approx(3.1 / 2.1)


def test_no_sync_saves_all_exchanges_but_one(tmp_path):
    remedy = bottleneck_of(probed(tmp_path, **CASES["an exchange after every pass"][0]))["remedies"][0]
    assert remedy["speedup"] == pytest.approx(3.0 / 1.5)


def test_a_sample_of_a_long_runs_steps_gives_the_whole_runs_figures(tmp_path):
    steps = np.array([step for step in range(2**17) if is_sampled(step)])
    columns = {"sampled_from": list(map(rows_in_sample, steps.tolist())), "input_s": 1.0 * (steps >= 2**16)}
    probed(tmp_path, on_both(columns), steps=steps)
    saves = ({"time_s": EPOCH_S, "step": step, "duration_s": 20.0, "rank": 0} for step in range(100, 131_000, 100))
    tables.TableWriter(tmp_path / "launch-0/host-0", tables.SAVES, "-rank-0").append(saves)

    report = report_of(read_run(tmp_path))

    assert report["step_time"]["mean_s"] == pytest.approx(1.6, rel=0.01)
    assert report["time_account"]["input_s"] == pytest.approx(2**16)
    assert report["bottleneck"]["cost_s"] == pytest.approx(2**16, rel=0.01)
    (saving,) = [found for found in report["bottleneck"]["others"] if found["cause"] == "checkpoint"]
    assert "1,309 saves of 20 s" in saving["evidence"]


@pytest.mark.parametrize("saving_rank", [0, 1])
def test_waiting_for_another_ranks_save_is_saving_and_nothing_else(tmp_path, saving_rank):
    folder = probed(tmp_path) / "launch-0/host-0"
    saves_before = STEPS // 5
    follows_a_save = (STEPS % 5 == 0) & (STEPS > 0)
    for rank in (0, 1):
        steps = pd.read_csv(folder / f"steps-rank-{rank}.csv")
        waited_s = 0.0 if rank == saving_rank else 3.0 * follows_a_save
        steps["time_s"] += 3.0 * saves_before - waited_s
        steps[["step_s", "wait_s"]] = steps[["step_s", "wait_s"]].add(waited_s, axis=0)
        steps.to_csv(folder / f"steps-rank-{rank}.csv", index=False)
        if rank == saving_rank:
            saves = steps[follows_a_save].assign(duration_s=3.0, time_s=steps["time_s"] - 3.0)
            tables.TableWriter(folder, tables.SAVES, f"-rank-{rank}").append(saves.to_dict("records"))

    found = bottleneck_of(tmp_path)

    assert (found["cause"], found["ranks"]) == ("checkpoint", [saving_rank])
    assert found["cost_s"] == pytest.approx(7 * 3.0)
    assert [other["cause"] for other in found["others"]] == ["communication"]


def test_an_alert_that_has_closed_is_told_and_does_not_void_the_verdict(tmp_path, cli):
    hang = RaisedAlert(kind="hang", time_s=EPOCH_S, closed_s=EPOCH_S + 40, ranks=[1], summary="Rank 1 is stuck.")
    report = report_of(read_run(probed(tmp_path, alerts=[hang])))
    assert report["alerts"][0]["summary"].endswith("for 40 s: Rank 1 is stuck.")
    assert report["bottleneck"]["cause"] == "compute"
    assert cli.json("watch", tmp_path)["alerts"] == []


def test_a_users_line_stays_text_in_the_pages(tmp_path, cli, no_plots):
    hostile = Location(file="/<b>.py", line=1, function="<module>", text="x = '</pre><script>```\x1b[2J'")
    probed(tmp_path, on_both({"user_code_s": 1.0}), on_both([("user_code", hostile, 9)]))
    assert "\x1b[2J" not in cli.text("report", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;/pre&gt;&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>.py" not in page


def test_lines_that_were_cut_off_give_the_totals_before_and_edited_ones_a_message(tmp_path):
    probed(tmp_path, **CASES["torch.compile"][0])
    path = rank_lines(tmp_path / "launch-0/host-0", 0)
    whole = path.read_text()
    path.write_text(whole + whole[:40])
    assert worded_report_of(read_run(tmp_path)).verdict.main.location == at(5)
    path.write_text(whole.replace('"line": 5', '"line": "five"'))
    with pytest.raises(UserError, match="is damaged or was edited"):
        read_run(tmp_path)
