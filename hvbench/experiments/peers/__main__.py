"""One rank of a peer. Start it with horovodrun, which serves as the launcher for all of them."""

import argparse
import importlib
import json
import os
from pathlib import Path

from hvbench.config.run import RunConfig
from hvbench.experiments.peers.task import Task
from hvbench.launcher import launched_as

PEERS = {"horovod": "horovod_keras", "multi_worker": "multi_worker", "ddp": "torch_ddp"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("config", type=Path, help="a run's config as JSON, with `threads` and `precision` set")
    parser.add_argument("log", type=Path, help="rank 0 adds a line to this file for each step")
    parser.add_argument("addresses", nargs="+", help="a free HOST:PORT for each rank")
    parser.add_argument("--our-batches", action="store_true", help="passes of sentences of similar length")
    arguments = parser.parse_args()
    # The default on recent CPUs, and faster on the others too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    config = RunConfig.model_validate(json.loads(arguments.config.read_bytes()))
    task = Task(config, *launched_as(), arguments.addresses, arguments.our_batches, arguments.log)
    importlib.import_module(f"hvbench.experiments.peers.{PEERS[arguments.peer]}").train(task)
