"""Jobs under `hvbench monitor`."""

import psutil


def agent_of(run_dir, host=0):
    """The agent that records a host of a run. It is nobody's child, so it is found by the log that it has open."""
    log = str((run_dir / f"launch-0/host-{host}/sidecar.log").resolve())
    for process in psutil.process_iter(["cmdline"]):
        is_agent = "hvbench.watching.agent" in (process.info["cmdline"] or [])
        if is_agent and any(file.path == log for file in process.open_files()):
            return process
    raise AssertionError(f"No agent records {run_dir}.")
