"""A log of metrics that is kept as one JSON document, so each update writes all of it again."""

import json
from pathlib import Path


class Journal:
    def __init__(self, write_every, earlier_rows=()):
        self.write_every = write_every
        self.rows = list(earlier_rows)

    def note(self, step, rows):
        self.rows += rows
        if step % self.write_every == 0:
            with Path("metrics.json").open("w") as file:
                json.dump(self.rows, file, indent=2)
