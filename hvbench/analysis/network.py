"""What the gradient exchange should put on the wire, what it did, and when in the step."""

from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.steps import TimedSteps, unwrapped
from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

MIN_SAMPLES_PER_STEP = 2
_FOLD_BINS = 40
_MIN_POINTS = 8
_MAX_LAGS, _FINE_LAGS = 40, 8


def expected_bytes_per_step(launch: Launch, gradient_bytes: float) -> float:
    """Sent by the busiest host in a ring over the ranks: each rank sends 2(n-1)/n gradients to the next."""
    hosts = [rank.host for rank in launch.ranks]
    senders = [host for host, following in zip(hosts, hosts[1:] + hosts[:1], strict=True) if host != following]
    # NCCL orders its rings by host, whatever the order of the ranks.
    crossings = min(1, len(senders)) if launch.collectives == "nccl" else max(map(senders.count, hosts))
    return crossings * 2 * (len(hosts) - 1) / len(hosts) * gradient_bytes


def links(run: Run) -> pd.DataFrame:
    """Every interface's samples. A host's InfiniBand ports are added up, because one job stripes over them."""
    columns = ["launch", "host", "name", "time_s", "sent_bytes", "received_bytes"]
    ports = run[tables.INFINIBAND].groupby(["launch", "host", "time_s"], as_index=False)
    fabric = ports[["sent_bytes", "received_bytes"]].sum(min_count=1).assign(name="infiniband")
    parts = [part[columns] for part in (run[tables.NICS], fabric) if len(part)]
    return pd.concat(parts, ignore_index=True) if parts else run[tables.NICS][columns]


def busiest_links(run: Run, timed: TimedSteps) -> dict[str, pd.DataFrame]:
    """By host, the samples of the interface that sent most; a sum would count bonds and bridges twice.

    Loopback counts only when all ranks are on one host.
    """
    samples, best = links(run), {}
    if len(timed.launch.hosts) > 1:
        samples = samples[samples["name"] != "lo"]
    for host, own in samples.groupby("host"):
        candidates = [link for _, link in own.groupby("name")]
        best[str(host)] = max(candidates, key=lambda link: timed.rate(link, "sent_bytes") or 0.0)
    return best


def network(run: Run, timed: TimedSteps) -> dict[str, Any]:
    launch, gradient_bytes = timed.launch, run[tables.STEPS]["exchanged_bytes"].max()
    by_host = busiest_links(run, timed) if len(launch.hosts) > 1 else {}
    hosts = [_host_traffic(timed, host.name, by_host.get(host.name)) for host in launch.hosts if by_host]
    measured = [host for host in hosts if host["sent_bytes_per_step"] is not None]
    busiest = max(measured, key=lambda host: host["sent_bytes_per_step"], default={})
    exchange_s, sent_bytes = timed.exchange_s.mean(), busiest.get("sent_bytes_per_step")
    return {
        "gradient_bytes": gradient_bytes,
        "expected_bytes_per_step": expected_bytes_per_step(launch, gradient_bytes),
        "measured_bytes_per_step": sent_bytes,
        "host": busiest.get("host"),
        "interface": busiest.get("interface"),
        "advertised_bits_per_s": busiest.get("advertised_bits_per_s"),
        "exchange_s": exchange_s,
        "exchange_bytes_per_s": sent_bytes / exchange_s if sent_bytes and exchange_s > 0 else None,
        "hosts": hosts,
        "correlation": _correlation(timed, by_host[busiest["host"]]) if busiest else None,
    }


def _host_traffic(timed: TimedSteps, host: str, samples: pd.DataFrame | None) -> dict[str, Any]:
    traffic: dict[str, Any] = {"host": host}
    if samples is None:
        return traffic | dict.fromkeys(
            ("interface", "advertised_bits_per_s", "sent_bytes_per_step", "peak_bytes_per_s")
        )
    name = samples["name"].iloc[0]
    known = next(facts.links for facts in timed.launch.hosts if facts.name == host)
    own = [link for link in known if link.name == name or (name == "infiniband" and ":" in link.name)]
    increases = pd.Series(timed.increase_per_step(samples, "sent_bytes")).dropna()
    rates = timed.during(sample_rates(samples, "sent_bytes", timed.launch.config["monitor.period_s"]))["rate"]
    return traffic | {
        "interface": name,
        "advertised_bits_per_s": sum(link.advertised_bits_per_s or 0 for link in own) or None,
        "sent_bytes_per_step": increases.mean() if len(increases) else None,
        "peak_bytes_per_s": rates.max(),
    }


def sample_rates(samples: pd.DataFrame, column: str, period_s: float) -> pd.DataFrame:
    """A counter's rise per second in each period. The sidecar's extra samples are too close for a rate of their own."""
    parts = []
    for launch, own in samples.dropna(subset=column).groupby("launch"):
        grid_s = np.arange(own["time_s"].iloc[0], own["time_s"].iloc[-1], period_s)
        rate = np.diff(np.interp(grid_s, own["time_s"], unwrapped(own[column]))) / period_s if len(grid_s) else []
        parts.append(pd.DataFrame({"launch": launch, "time_s": grid_s[1:] - period_s / 2, "rate": rate}))
    return pd.concat(parts) if parts else pd.DataFrame({"launch": [], "time_s": [], "rate": []})


def _pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    both = ~(np.isnan(first) | np.isnan(second))
    if both.sum() < _MIN_POINTS or first[both].std() == 0 or second[both].std() == 0:
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def _correlation(timed: TimedSteps, samples: pd.DataFrame) -> dict[str, Any]:
    period_s, step_s = timed.launch.config["monitor.period_s"], timed.chief["step_s"].to_numpy()
    result: dict[str, Any] = dict.fromkeys(("step_time_r", "exchange_r", "lag_s", "lags", "folded_bytes_per_s"))
    result["resolved"] = bool(np.median(step_s) >= MIN_SAMPLES_PER_STEP * period_s)
    if not result["resolved"]:
        return result
    result["step_time_r"] = _pearson(step_s, timed.increase_per_step(samples, "sent_bytes") / step_s)
    edges_s = timed.chief["time_s"].to_numpy()[:, None] + step_s[:, None] * np.linspace(0, 1, _FOLD_BINS + 1)
    sent_bytes = np.diff(timed.counter_at(samples, "sent_bytes", edges_s), axis=1)
    whole = ~np.isnan(sent_bytes).any(axis=1)
    result["folded_bytes_per_s"] = (sent_bytes[whole].sum(axis=0) * _FOLD_BINS / step_s[whole].sum()).tolist()
    result["lags"] = lagged_correlation(timed, sample_rates(samples, "sent_bytes", period_s), period_s)
    # Steps repeat, so a lag of more than half a step cannot be told from a lead.
    near = [lag for lag in result["lags"] if abs(lag["lag_s"]) <= timed.mean_s / 2]
    if best := max(near, key=lambda lag: lag["r"], default=None):
        result |= {"exchange_r": best["r"], "lag_s": best["lag_s"]}
    return result


def lagged_correlation(timed: TimedSteps, rates: pd.DataFrame, period_s: float) -> list[dict[str, float]]:
    """Of the send rate with the share of time spent exchanging. A positive lag means that the traffic comes later."""
    chief, rates = timed.chief, timed.during(rates)
    exchange_s = chief["step"].map(timed.exchange_s).fillna(0).to_numpy()
    end_s = (chief["time_s"] + chief["step_s"] - chief["update_s"]).to_numpy()
    corners_s = np.column_stack([end_s - exchange_s, end_s]).ravel()
    exchanged_s = np.column_stack([exchange_s.cumsum() - exchange_s, exchange_s.cumsum()]).ravel()
    stride_s = max(period_s / 2, timed.mean_s / _MAX_LAGS)
    reach = int(timed.mean_s / stride_s)
    # Coarse over a step each way, and as fine as the samples allow around no lag.
    fine_s = np.arange(-_FINE_LAGS, _FINE_LAGS + 1) * period_s / 2
    lags = []
    for lag_s in np.union1d(np.arange(-reach, reach + 1) * stride_s, fine_s[np.abs(fine_s) <= timed.mean_s]):
        middle_s = rates["time_s"].to_numpy() - lag_s
        before, after = (np.interp(middle_s + side * period_s / 2, corners_s, exchanged_s) for side in (-1, 1))
        share = np.where(timed.covers(middle_s), after - before, np.nan)
        if (r := _pearson(rates["rate"].to_numpy(), share)) is not None:
            lags.append({"lag_s": float(lag_s), "r": r})
    return lags
