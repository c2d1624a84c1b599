"""A sweep's report as plain text."""

import shlex
from collections import defaultdict
from typing import Any

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.reports.labels import CAUSE_LABELS
from hvbench.reports.outline import Outline, Table
from hvbench.reports.sweep import machines
from hvbench.reports.sweep.answers import gain_answer, learning_answer, paying_answer
from hvbench.reports.sweep.plots import MAX_PLOTTED_STUDIES
from hvbench.reports.sweep.wording import UNIT_LABELS, listed, method, point_title, study_title, with_interval

_INTERVALS = "In brackets: 95% intervals over the repeats."


def sweep_outline(findings: Findings) -> Outline:
    sweep, points = findings["sweep"], {point["id"]: point for point in findings["points"]}
    counts, studies = sweep["runs_by_status"], findings["studies"]
    per_study = (answer(study, points) for study in studies for answer in (paying_answer, gain_answer, learning_answer))
    answers = [*filter(None, per_study), *machines.answers(findings["machines"])]
    compares = any(row["other_nodes"] for row in findings["machines"])
    tables = [*(_results(study, points) for study in studies), _not_counted(findings, points)]
    appendix = [machines.comparison(findings["machines"], is_main=False), _verdicts(points), _runs(findings, points)]
    appendix += [*machines.fingerprints(findings["machines"]), _commands(sweep)]
    if compares:
        tables.insert(0, appendix.pop(0))
    return Outline(
        title=sweep["name"],
        status=sweep["status"],
        subtitle=f"a sweep of {units.counted(len(points), 'point')} with {units.counted(sweep['repeats'], 'repeat')}"
        + f", on {listed(sweep['hosts'])}" * bool(sweep["hosts"])
        + ", through Slurm" * sweep["slurm"],
        notices=_notices(findings),
        figures=[("Points", f"{len(points):,}"), *((f"Runs {status}", f"{n:,}") for status, n in counts.items())],
        verdict=_verdict(list(points.values())),
        lesser_causes=[],
        answers=[answer | {"id": f"answer-{number}"} for number, answer in enumerate(answers, 1)],
        monitoring="",
        tables=[table for table in tables if table.rows],
        appendix=[table for table in appendix if table.rows],
    )


def _notices(findings: Findings) -> list[str]:
    sweep, points = findings["sweep"], [point for point in findings["points"] if point["repeats"]]
    counts = sweep["runs_by_status"]
    synthetic = list(dict.fromkeys(point["study"] for point in points if point["synthetic_data"]))
    crowded, single = (sum(map(test, points)) for test in (_lacks_cores, lambda point: point["repeats"] == 1))
    broken = counts.get("failed", 0) + counts.get("hung", 0)
    notices = [
        (sweep["status"] == "unfinished", "Not all runs have ended. `hvbench sweep DIRECTORY` continues the sweep."),
        (broken, f"{units.counted(broken, 'run')} failed or hung. `hvbench sweep DIRECTORY --retry` tries again."),
        (synthetic, f"On synthetic data, so timing is valid and quality is not: {listed(synthetic)}."),
        (
            crowded,
            f"{units.counted(crowded, 'point')} had fewer cores than ranks, marked with † and hollow dots. "
            "Their times show ranks that take turns on a core, and not how the training scales.",
        ),
        (
            single,
            f"{units.counted(single, 'point')} ran only once. There an interval covers the scatter of the steps, "
            "and not how much the next run will differ.",
        ),
        (
            len(findings["studies"]) > MAX_PLOTTED_STUDIES,
            f"The first {MAX_PLOTTED_STUDIES} studies are plotted. The tables and results.csv have all.",
        ),
    ]
    return [text for applies, text in notices if applies]


def _lacks_cores(point: dict[str, Any]) -> bool:
    return point["fewer_cores_than_ranks"]


def _verdict(points: list[dict[str, Any]]) -> tuple[str, str]:
    by_cause = defaultdict(list)
    for point in (point for point in points if point["repeats"]):
        by_cause[point["bottleneck"]["cause"]].append(point)
    if not by_cause:
        return "Nothing was measured", "No run has finished with timed steps."
    causes = sorted(by_cause, key=lambda cause: (cause == "unknown", -len(by_cause[cause])))
    total = units.counted(sum(map(len, by_cause.values())), "point")
    others = "".join(f" {CAUSE_LABELS[cause]}: {len(by_cause[cause])}." for cause in causes[1:])
    return f"{CAUSE_LABELS[causes[0]]}: {len(by_cause[causes[0]])} of {total}", (
        f"{others} The report gives each point's evidence and remedy.".strip()
    )


def _limit(point: dict[str, Any]) -> str:
    verdict = point["bottleneck"]
    cause = CAUSE_LABELS[verdict["cause"]].removeprefix("Limited by ").removeprefix("the ").replace("The limit is ", "")
    differs = verdict["repeats"] < point["repeats"]
    return cause + " (inferred)" * verdict["inferred"] + f" ({verdict['repeats']} of {point['repeats']})" * differs


def _results(study: dict[str, Any], points: dict[str, Any]) -> Table:
    own = {row["point"]: points[row["point"]] | row for series in study["series"] for row in series["points"]}
    rows, scales = list(own.values()), any(series["pays"] for series in study["series"])
    columns = {
        "Engine": method,
        "Ranks": lambda row: f"{row['ranks']}" + " †" * _lacks_cores(row),
        "Hosts": lambda row: f"{len(row['slots'])}",
        "Run time": lambda row: with_interval(row, "run_time", units.duration, "_s"),
        UNIT_LABELS[rows[0]["unit"]].capitalize(): lambda row: units.figure(row["speed"]),
    }
    if scales:
        columns["Speed-up"] = lambda row: with_interval(row, "speedup")
        columns["Efficiency"] = lambda row: units.percent(row["efficiency"])
    columns["Waiting"] = lambda row: units.percent(row["waiting_share"])
    columns["Limit"] = _limit
    baselines = sorted({series["baseline_ranks"] for series in study["series"]})
    threads = sorted({row["threads"] for row in rows if row["device"] == "cpu" and row["threads"]})
    notes = [
        (True, f"Run time is that of the training steps at their measured pace, without start-up. {_INTERVALS}"),
        (True, "Waiting is the share of a step spent in the exchange or on a slower rank."),
        (scales, f"Speed-up is against the same engine's fewest ranks: {listed(list(map(str, baselines)))}."),
        (
            scales and len(threads) > 1,
            f"A rank had {listed(list(map(str, threads)))} threads, as the cores allowed, so more ranks were not "
            "simply more hardware. --set threads=1 holds that fixed.",
        ),
        (any(map(_lacks_cores, rows)), "† Fewer cores than ranks."),
    ]
    cells = [[cell(row) for cell in columns.values()] for row in rows]
    note = " ".join(text for applies, text in notes if applies)
    return Table(study_title(study), list(columns), cells, note, is_main=True)


def _not_counted(findings: Findings, points: dict[str, Any]) -> Table:
    repeats = defaultdict(list)
    for run in (run for run in findings["runs"] if run["status"] in ("failed", "hung", "skipped", "unusable")):
        repeats[run["point"], run["status"], run["cause"] or ""].append(str(run["repeat"] or "profile"))
    rows = [[point_title(points[id_]), listed(own), status, cause] for (id_, status, cause), own in repeats.items()]
    return Table("Runs that do not count", ["Point", "Repeats", "Status", "Cause"], rows, is_main=True)


def _verdicts(points: dict[str, Any]) -> Table:
    rows = [[point_title(own), _limit(own), own["bottleneck"]["summary"]] for own in points.values() if own["repeats"]]
    return Table("Each point's verdict", ["Point", "Limit", "Evidence and remedy"], rows)


def _runs(findings: Findings, points: dict[str, Any]) -> Table:
    rows = [
        [
            point_title(points[run["point"]]),
            str(run["repeat"] or "profile"),
            run["status"] + ", resumed" * ((run["launches"] or 0) > 1),
            units.duration(run["run_time_s"]),
            run["path"],
        ]
        for run in findings["runs"]
        if run["path"]
    ]
    note = "`hvbench report` on a run's directory tells all about it."
    return Table("Runs", ["Point", "Repeat", "Status", "Run time", "Directory"], rows, note)


def _commands(sweep: dict[str, Any]) -> Table:
    rows = [["resumed" if number else "began", shlex.join(words)] for number, words in enumerate(sweep["commands"])]
    return Table("Commands", ["The sweep", "With"], rows)
