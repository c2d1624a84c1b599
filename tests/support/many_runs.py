"""Several real trainings in one launch, which pays for TensorFlow's start-up once."""

import json
import sys
from pathlib import Path


def train_all(launcher, folder, runs):
    """`runs` are (the run directory's name, the other arguments of `train`), and all must succeed."""
    from tests.support.launch import run

    commands = [["train", *map(str, arguments), "--run-dir", str(folder / name)] for name, arguments in runs]
    (listing := folder / "commands.json").write_text(json.dumps(commands))
    return run(*launcher, sys.executable, "-P", __file__, listing, timeout_s=1200).stdout


if __name__ == "__main__":
    from hvbench.cli.main import main

    for command in json.loads(Path(sys.argv[1]).read_text()):
        sys.argv = ["hvbench", *command]
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise
