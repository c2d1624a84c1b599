"""A program's own stopwatch. What it prints is the benchmark's truth."""

import json
import os
import time

WARM_UP_STEPS = 10


def announce(kind, **values):
    """Prints one line in one write, so that the lines of two ranks do not mix."""
    os.write(1, f"\n{kind} {json.dumps(values)}\n".encode())


class Pace:
    def __init__(self, examples_per_step):
        self.examples_per_step = examples_per_step
        self.step_ends_s = []

    def step_ended(self):
        self.step_ends_s.append(time.perf_counter())

    def print(self):
        ends_s = self.step_ends_s[WARM_UP_STEPS - 1 :]
        step_s = (ends_s[-1] - ends_s[0]) / (len(ends_s) - 1)
        announce("PACE", steps=len(self.step_ends_s), step_s=step_s, examples_per_s=self.examples_per_step / step_s)
