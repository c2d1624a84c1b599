"""What programs do beside training."""

import time
from concurrent.futures import ThreadPoolExecutor


class Dashboard:
    """The client of a tracking server that takes `latency_ms` to answer."""

    def __init__(self, latency_ms, in_thread):
        self.round_trip_s = latency_ms / 1000
        self.sender = ThreadPoolExecutor(1) if in_thread else None
        self.sent = []

    def log(self, loss):
        if self.sender:
            self.sender.submit(self.post, loss)
        else:
            self.post(loss)

    def post(self, loss):
        time.sleep(self.round_trip_s)
        self.sent.append(loss)


def concordance(scores):
    """The share of pairs of scores that are in ascending order."""
    ascending = sum(first < second for at, first in enumerate(scores) for second in scores[at:])
    return 2 * ascending / len(scores) ** 2


def is_due(step, every):
    return every > 0 and step % every == 0
