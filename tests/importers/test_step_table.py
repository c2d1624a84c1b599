"""The plain table of steps."""

import pytest

from hvbench.rundir import tables


def table(header, cells_of, ranks=range(4), steps=range(20, 40)):
    return f"{header}\n" + "".join(f"{step},{rank},{cells_of(rank)}\n" for step in steps for rank in ranks)


SLOW_RANK = table("step,rank,step_s,compute_s,wait_s", lambda rank: "2.381,2.3,0.081" if rank == 2 else "2.381,1,1.381")
SAVINGS = {
    "a German spreadsheet": SLOW_RANK.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": SLOW_RANK.replace(",", "\t"),
    "spaces and capitals": SLOW_RANK.replace(",", ", ").upper(),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in SLOW_RANK.splitlines()),
    "an index and a remark": "".join(f'{n or ""},{row},"a, b"\n' for n, row in enumerate(SLOW_RANK.split())),
    "a title and empty rows": f"My job,,,,\n{SLOW_RANK},,,,\n",
    "joined files": SLOW_RANK + SLOW_RANK.splitlines(True)[0],
    "an index before tabs": "".join(f"{n or ''},{row}\n" for n, row in enumerate(SLOW_RANK.split())).replace(",", "\t"),
    "aligned with spaces": SLOW_RANK.replace(",", "   "),
    "comments": f"# step, rank and times\n# {SLOW_RANK}# the end, for now\n",
    "a launcher's prefixes": "".join(f"[1,0]<stdout>:{line}\n" for line in SLOW_RANK.splitlines()),
    "markdown": "".join(f"| {line.replace(',', ' | ')} |\n" for line in SLOW_RANK.splitlines()),
}


@pytest.mark.parametrize("content", [SLOW_RANK, *SAVINGS.values()], ids=["clean", *SAVINGS])
def test_a_slow_rank_however_the_table_is_saved(imported, content):
    report = imported(content).findings
    assert (report["bottleneck"]["cause"], report["bottleneck"]["ranks"]) == ("straggler", [2])
    assert (report["step_time"]["mean_s"], report["step_time"]["timed_steps"]) == (pytest.approx(2.381), 20)


@pytest.mark.parametrize(
    ("header", "cells_of", "cause", "ranks"),
    [
        ("step_s", lambda rank: "1", "unknown", []),
        ("step_s", lambda rank: 2 if rank == 1 else 1, "straggler", [1]),
        ("step_s,compute_s", lambda rank: "2,1.9" if rank == 1 else "2,1", "straggler", [1]),
        ("step_s,compute_s", lambda rank: "2,1", "unknown", []),
        ("step_s,compute_s", lambda rank: "2,1.95", "unknown", []),
        ("step_s,input_s,compute_s,wait_s,update_s", lambda rank: "2,0.02,1.7,0.1,0.15", "compute", []),
        ("step_s,compute_s,wait_s", lambda rank: "2,1.85,0.1", "compute", []),
        ("step_s,compute_s,wait_s", lambda rank: "2,1.3,0.1", "unknown", []),
        ("step_s,input_s", lambda rank: "2,1" if rank == 3 else "2,0", "input", [3]),
        ("step_s,compute_s,wait_s", lambda rank: "2,1.3,0.7", "communication", []),
        ("step_s,compute_s,wait_s", lambda rank: "2,0.8,1.2" if rank == 3 else "2,0.3,1.7", "straggler", [3]),
    ],
)
def test_a_verdict_from_whichever_columns_there_are(imported, header, cells_of, cause, ranks):
    bottleneck = imported(table(f"step,rank,{header}", cells_of)).findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == (cause, ranks)


@pytest.mark.parametrize(("columns", "cells"), [("compute_s", "0.31"), ("compute_s,wait_s", "0.31,1.25")])
def test_a_stated_link_that_the_gradients_fill(imported, columns, cells):
    content = table(f"step,rank,step_s,{columns}", lambda rank: f"1.56,{cells}")
    bottleneck = imported(content, "--parameters", "250M", "--hosts", 2, "--link", "10gbit").findings["bottleneck"]
    assert bottleneck["cause"] == "link"


def test_columns_that_are_not_known_are_named(imported):
    notes = imported(table("step,rank,step_s,data_s", lambda rank: "2,1")).notes
    assert "not used: data_s. The known ones are step, rank, step_s, input_s" in notes


def test_a_log_line_with_the_columns_names_is_no_header(imported):
    assert "is not" in imported.error("step 0 rank 0 loss 2 examples\nstep 1 rank 0 loss 2 examples\n")


def with_stalls(header, usual, stalled, steps):
    """200 steps, of which these have the cells `stalled`."""
    rows = [f"{step},{rank},{stalled if step in steps else usual}\n" for step in range(200) for rank in range(2)]
    return f"step,rank,{header}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("header", "usual", "stalled", "words"),
    [
        ("step_s", "0.5", "5.5", "No timed phase"),
        ("step_s,compute_s,wait_s", "0.5,0.45,0.04", "5.5,0.45,0.04", "No timed phase"),
        ("step_s,compute_s,wait_s", "0.5,0.45,0.04", "5.5,5.45,0.04", "is in `compute_s`"),
    ],
)
def test_periodic_stalls_of_all_ranks_are_described_and_priced(imported, header, usual, stalled, words):
    bottleneck = imported(with_stalls(header, usual, stalled, range(19, 200, 20))).findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["share"]) == ("unknown", pytest.approx(1 / 3, abs=0.02))
    assert "stall for 5 s every 20 steps" in bottleneck["summary"]
    assert words in bottleneck["summary"]


def test_cheap_stalls_follow_the_verdict(imported):
    content = with_stalls("step_s,compute_s,wait_s", "0.5,0.48,0.01", "2.5,0.48,0.01", (30, 47, 110, 190))
    bottleneck = imported(content).findings["bottleneck"]
    (other,) = bottleneck["others"]
    assert bottleneck["cause"] == "compute"
    assert "at no regular distance: 4 times" in other["summary"]


@pytest.mark.parametrize(
    ("header", "usual", "stalled", "steps"),
    [
        ("step_s,input_s", "0.5,0", "5.5,5", range(19, 200, 20)),
        ("step_s,examples", "0.5,8", "5.5,88", range(19, 200, 20)),
        ("step_s", "0.5", "5.5", range(100, 140)),
    ],
    ids=["input", "larger batches", "a slow stretch"],
)
def test_what_has_another_explanation_is_no_stall(imported, header, usual, stalled, steps):
    assert "ranks stall" not in str(imported(with_stalls(header, usual, stalled, steps)).findings["bottleneck"])


def test_a_slowdown_half_way(imported):
    content = table("step,rank,step_s", lambda rank: 0.3, steps=range(500))
    content += table("", lambda rank: 0.9, steps=range(500, 1000))
    (slowdown,) = imported(content).findings["slowdowns"]
    assert slowdown["summary"].startswith("Steps 500 to 999 (7 min 30 s) took 900 ms instead of 300 ms")


def test_hosts_losses_and_examples(imported):
    result = imported(table("step,rank,step_s,loss,examples,host", lambda rank: f"0.5,{rank},32,{'ab'[rank // 2]}"))
    assert (result.hosts, [rank.host for rank in result.launch.ranks]) == (["a", "b"], [0, 0, 1, 1])
    assert result.findings["throughput"]["examples_per_s"] == 256
    assert set(result.column(tables.STEPS.name, "global_loss")) == {1.5}


def test_a_loss_that_is_not_finite_is_an_alert(imported):
    content = table("step,rank,step_s,loss", lambda rank: "1,2.5") + table(
        "", lambda rank: "1,NaN", steps=range(40, 50)
    )
    assert [alert["kind"] for alert in imported(content).findings["alerts"]] == ["not_finite"]


def test_a_file_for_each_rank(imported):
    files = [table("step,rank,step_s,input_s", lambda rank: "2,1", ranks=[rank]) for rank in range(3)]
    report = imported(*files).findings
    assert (report["run"]["ranks"], report["bottleneck"]["cause"]) == (3, "input")


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("step,rank,step_ms\n1,0,50\n", [], "has no column step_s"),
        ("step,rank,step_s\n", [], "has no step with a time"),
        ("step,rank,step_s\n1,0,0.5\n2,0,fast\n", [], "line 3: 'fast' is not a number"),
        ("step,rank,step_s\n1,-1,0.5\n", [], "line 2: -1 is not a count"),
        ("step,rank,step_s\n1,0,0,5\n", [], "other columns than its header"),
        ("step,rank,step_s,compute_s\n1,0,0.5,400\n", [], "All must be in seconds"),
        ("step,rank,step_s,step_s\n1,0,1,2\n", [], "step_s is there twice"),
        ("step,rank,step_s,host\n1,0,0.5,a\n1,0,0.5,b\n", [], "rank 0 on several hosts"),
        (SLOW_RANK, ["--ranks", 2], "steps of rank 3, but the job has 2 ranks"),
    ],
)
def test_a_mistake_is_named(imported, content, options, words):
    assert words in imported.error(content, *options)


def test_a_pipeline_whose_last_stage_has_too_much_work(imported, shared):
    bottleneck = imported(shared / "samples/steps/slow-last-stage.csv").findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == ("straggler", [3, 7])
    assert bottleneck["remedies"][0]["speedup_low"] < 1.179 < bottleneck["remedies"][0]["speedup_high"]
