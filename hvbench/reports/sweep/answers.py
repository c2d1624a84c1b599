"""What a study of a sweep answers. Each function gives None where its study does not ask that question."""

from typing import Any

from hvbench import units
from hvbench.reports.sweep.wording import listed, method, study_title, with_interval

Answer = dict[str, str] | None
_SLOWED = 1.25


def paying_answer(study: dict[str, Any], points: dict[str, Any]) -> Answer:
    if not (scaled := [series for series in study["series"] if series["pays"]]):
        return None
    by_limit: dict[str, list[str]] = {}
    for series in scaled:
        by_limit.setdefault(_limit(series["pays"]), []).append(method(series))
    parts = [limit + f" with {' or '.join(names)}" * (len(by_limit) > 1) for limit, names in by_limit.items()]
    details = [_paying_detail(series) for series in scaled]
    if crowded := min(filter(None, (series["pays"]["lacks_cores_from_ranks"] for series in scaled)), default=None):
        details.append(f"From {crowded} ranks on the cores ran out, which is a limit of these hosts.")
    slowed = [row for series in scaled for row in series["points"] if (row["compute_slowdown"] or 0) >= _SLOWED]
    if slowed and (worst := max(slowed, key=lambda row: row["compute_slowdown"])):
        details.append(
            f"On {worst['ranks']} ranks the same computing took up to {units.figure(worst['compute_slowdown'])} times "
            "as long: the ranks share a machine's physical cores, caches or memory, or a host is slower."
        )
    answer = "; ".join(parts)
    return {
        "question": f"{study_title(study)}: where does adding ranks stop paying?",
        "answer": f"{answer[0].upper()}{answer[1:]}.",
        "detail": " ".join([*details, "A rank pays if it adds half the speed that a rank of the baseline has."]),
    }


def _limit(pays: dict[str, Any]) -> str:
    ranks = units.counted(pays["up_to_ranks"], "rank")
    return f"not within the {ranks} that ran" if pays["is_largest"] else f"beyond {ranks}"


def _paying_detail(series: dict[str, Any]) -> str:
    pays, by_ranks = series["pays"], {row["ranks"]: row for row in series["points"]}
    later = [ranks for ranks in by_ranks if ranks > pays["up_to_ranks"]]
    shown = [ranks for ranks in [pays["up_to_ranks"], *later[:1]] if ranks != series["baseline_ranks"]]
    speedups = " and ".join(f"{with_interval(by_ranks[ranks], 'speedup')} on {ranks} ranks" for ranks in shown)
    text = f"{method(series)}: a speed-up of {speedups}"
    text += f", fastest on {pays['fastest_ranks']}" * (pays["fastest_ranks"] not in [series["baseline_ranks"], *shown])
    if rivals := pays["within_noise_of_ranks"]:
        text += f"; within the noise, the limit may also be {' or '.join(map(str, rivals))}"
    return text + "."


def gain_answer(study: dict[str, Any], points: dict[str, Any]) -> Answer:
    gains = [
        (series["exchange"].replace("_", "-"), row)
        for series in study["series"]
        for row in series["points"]
        if "gain" in row
    ]
    if not gains:
        return None
    clear = [(name, row) for name, row in gains if (row["gain_low"] or 0) > 0]
    worse = [(name, row) for name, row in gains if (row["gain_high"] or 0) < 0]
    sentences = []
    for found, verb, sign in ((clear, "saves", 1), (worse, "adds", -1)):
        if found:
            name, row = max(found, key=lambda entry: sign * entry[1]["gain"])
            share = f"{'up to ' * (len(found) > 1)}{units.percent(abs(row['gain']))}"
            doubt = ", in a single run" * (points[row["point"]]["repeats"] == 1)
            sentences.append(f"{name.capitalize()} {verb} {share} of the run time, on {row['ranks']} ranks{doubt}.")
    each = [f"{name} on {row['ranks']} ranks {with_interval(row, 'gain', units.percent)}" for name, row in gains]
    return {
        "question": f"{study_title(study)}: what is gained over the vanilla exchange?",
        "answer": " ".join(sentences) or "Nothing that stands out from the noise.",
        "detail": f"Run time saved: {listed(each, 14)}.",
    }


def learning_answer(study: dict[str, Any], points: dict[str, Any]) -> Answer:
    if not (learnt := with_validation(study, points)):
        return None
    falls = [point["validation"][-1]["loss"] is not None and _has_fallen(point["validation"]) for point in learnt]
    details = [
        f"{method(point)} on {units.counted(point['ranks'], 'rank')}: from "
        + " to ".join(units.figure(point["validation"][at]["loss"]) for at in (0, -1))
        + f", test accuracy {units.percent(point['test_accuracy'], 2)}" * (point["test_accuracy"] is not None)
        + "."
        for point in learnt
    ]
    return {
        "question": f"{study['name']}: does it learn?",
        "answer": f"The validation loss fell at {sum(falls)} of {units.counted(len(falls), 'point')}.",
        "detail": " ".join(details),
    }


def _has_fallen(validation: list[dict[str, Any]]) -> bool:
    return validation[0]["loss"] is not None and validation[-1]["loss"] < validation[0]["loss"]


def with_validation(study: dict[str, Any], points: dict[str, Any]) -> list[dict[str, Any]]:
    ids = dict.fromkeys(row["point"] for series in study["series"] for row in series["points"])
    return [points[id_] for id_ in ids if len(points[id_]["validation"]) > 1]
