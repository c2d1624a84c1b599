"""A rank without TensorFlow that stops as training does: python slow_saver.py FOLDER SECONDS_TO_SAVE"""

import json
import os
import sys
import time
from pathlib import Path

from hvbench.probe.identity import launched_as
from hvbench.rundir.layout import RunDirectory
from hvbench.training.stopping import StopRequest

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    rank, _ = launched_as()
    with StopRequest(RunDirectory(folder), is_chief=False, hosts_are_changing=lambda: False) as stop:
        (folder / f"started-{rank}").write_text(json.dumps([os.environ.get("API_TOKEN"), str(Path.cwd())]) + "\n")
        while not stop.is_set():
            time.sleep(0.05)
        time.sleep(float(sys.argv[2]))
        (folder / f"saved-{rank}").touch()
