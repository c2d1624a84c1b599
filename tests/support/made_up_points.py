"""Tables of points from a job whose steps are known. Its formula is a plainer one than hvbench's, and not the same."""

import csv
import math
import random

GRADIENT_BYTES = 400_000_000
LINK_BYTES_PER_S = {"10gbit": 1.17e9, "25gbit": 2.9e9}


def true_step_s(hosts, ranks, batch=32, link="10gbit"):
    work_s = 0.05 + 0.01 * batch
    bytes_per_s = LINK_BYTES_PER_S[link] if hosts > 1 else 8e9
    exchange_s = 2 * (ranks - 1) / ranks * GRADIENT_BYTES / bytes_per_s + 0.001 * (ranks - 1)
    return (work_s**2 + exchange_s**2) ** 0.5 * (1 + 0.01 * math.log2(ranks))


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def measured_rows(sizes, batches=(32,), noise=0.0, **columns):
    """A row for each (hosts, ranks) and batch."""
    dice = random.Random(1)
    rows = []
    for hosts, ranks in sizes:
        for batch in batches:
            step_s = true_step_s(hosts, ranks, batch, columns.get("link", "10gbit")) * dice.lognormvariate(0, noise)
            rows.append({"hosts": hosts, "ranks": ranks, "batch": batch, **columns, "step_s": round(step_s, 5)})
    return rows
