"""The shape of a run's report.json. docs/report.md describes its keys."""

from typing import Any

from hvbench.analysis.measures.gpu_time import GpuTime
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.measures.memory import MemoryGrowth
from hvbench.analysis.measures.overview import DataUse
from hvbench.analysis.measures.time_account import TimeAccount
from hvbench.analysis.measures.timing import RankTime
from hvbench.reports.answers import Answer
from hvbench.reports.json_text import plain
from hvbench.reports.wording.alerts import WordedAlert
from hvbench.reports.wording.gpus import throttle_reason
from hvbench.reports.wording.memory import holder_name
from hvbench.reports.wording.report import WordedReport
from hvbench.reports.wording.verdict import bottleneck_json

JsonObject = dict[str, Any]


def report_json(report: WordedReport) -> JsonObject:
    """A section has the fields of its dataclass as keys, unless a function below changes them."""
    facts = report.facts
    verdict = facts.verdict
    sections = {
        # `report_files` knows a report that hvbench wrote by these first two keys.
        "run": {"name": facts.run.name, "source": report.source} | vars(facts.run),
        "alerts": [alert_json(alert) for alert in report.alerts],
        "time_account": _time_account(facts.time_account),
        "step_time": vars(facts.step_time) | {"judged_for_slowdowns": verdict.judged_for_slowdowns},
        "throughput": facts.throughput,
        "gpu_time": _gpu_time(facts.gpu_time) if facts.gpu_time else None,
        "profile": facts.profile,
        "bottleneck": bottleneck_json(report.verdict),
        "slowdowns": report.verdict.slowdowns,
        "learning": vars(facts.learning) | {"reason": report.learning_reason},
        "scores": facts.scorings,
        "epochs": facts.epochs,
        "target": facts.target,
        "after_best": facts.after_best,
        "learning_rate": _learning_rate(report),
        "network": vars(facts.network) | {"link_full": verdict.link_full, "queued_share": verdict.queued_share},
        "machines": facts.machines,
        "gpus": [_gpu(gpu) for gpu in facts.gpus],
        "energy": facts.energy,
        "memory_growth": _memory_growth(facts.memory_growth),
        "ranks": [_rank(rank) for rank in facts.ranks],
        "data": _data(facts.data) if facts.data else None,
        "monitoring": facts.monitoring,
        "hosts": [host.model_dump(exclude={"gpus", "links", "kernel_id"}) for host in facts.hosts],
        "launches": facts.launches,
        "imported": facts.imported,
        "config": facts.config,
        "checkpoint": report.checkpoint,
        "answers": [_answer(answer) for answer in report.answers],
    }
    return plain(sections)


def alert_json(alert: WordedAlert) -> JsonObject:
    """One entry of `alerts`."""
    return {
        "kind": alert.kind.value,
        "step": alert.step,
        "summary": alert.summary,
        "ranks": alert.ranks,
        "time_s": alert.time_s,
        "location": plain(alert.location),
        "closed_s": alert.closed_s,
    }


def _time_account(account: TimeAccount) -> JsonObject:
    """Only the probe times garbage collection and compiling. Elsewhere a null would spoil the sum of the parts."""
    parts_s = account.parts()
    for key in ("gc_s", "compile_s"):
        if parts_s[key] is None:
            del parts_s[key]
    return parts_s


def _gpu_time(time: GpuTime) -> JsonObject:
    return vars(time.mean) | {"ranks": [{"rank": rank} | vars(shares) for rank, shares in time.by_rank.items()]}


def _learning_rate(report: WordedReport) -> JsonObject:
    rate = report.facts.learning_rate
    return {
        "first": rate.first,
        "peak": rate.peak,
        "peak_step": rate.peak_step,
        "last": rate.last,
        "schedule": rate.schedule,
        "warmup_steps": rate.warmup_steps,
        "explanation": report.rate_explanation,
        "chosen_for": rate.chosen_for,
    }


def _gpu(gpu: GpuUse) -> JsonObject:
    figures = {key: value for key, value in vars(gpu).items() if key != "low_clocks"}
    return figures | {"throttled_by": [throttle_reason(reason) for reason in gpu.throttled_by]}


def _memory_growth(growth: MemoryGrowth) -> JsonObject:
    return vars(growth) | {"where": holder_name(growth.where) if growth.where else None}


def _rank(rank: RankTime) -> JsonObject:
    place = {"rank": rank.rank, "host": rank.host, "device": rank.device, "threads": rank.threads}
    return place | rank.phases.parts() | vars(rank.interruptions)


def _data(data: DataUse) -> JsonObject:
    return data.facts.model_dump(exclude={"fingerprint"}) | {"epochs": data.epochs}


def _answer(answer: Answer) -> JsonObject:
    return {"id": answer.id, "question": answer.question, "answer": answer.answer, "detail": answer.detail}
