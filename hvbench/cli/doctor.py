import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Hosts, Json, print_json
from hvbench.errors import UserError
from hvbench.terminal import say


def doctor(
    hosts: Hosts = None,
    data: Annotated[Path | None, typer.Option(help="With -H: must be the same on every host.")] = None,
    interface: Annotated[str | None, typer.Option(help="With -H: default is the one that leads to the hosts.")] = None,
    probe_on_gpu: Annotated[
        str | None,
        typer.Option(metavar="PYTHON", help="Instead, check the probe on a GPU, with this Python's PyTorch."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that this host can train, or with -H a cluster, and say what to fix. Exits with 1 on a problem."""
    if probe_on_gpu is not None:
        from hvbench.doctor import gpu_check

        if hosts or as_json:
            raise UserError("--probe-on-gpu checks this host alone, and prints a table. Leave out -H and --json.")
        raise typer.Exit(gpu_check.main([probe_on_gpu]))

    from hvbench.doctor.cluster_checks import ClusterDoctor
    from hvbench.doctor.local_checks import check_host
    from hvbench.units import host_slots

    if hosts is None and (data or interface):
        raise UserError("--data and --interface check a cluster. Name its hosts, as in -H a:2,b:2.")
    cluster = None if hosts is None else ClusterDoctor(host_slots(hosts), data, interface)
    checks = []
    for check in cluster.checks() if cluster else check_host():
        checks.append(check)
        if not as_json:
            say(f"{check.outcome:<8} {check.name}: {check.detail}")
    ok = all(check.outcome != "problem" for check in checks)
    if as_json:
        findings: dict[str, object] = {"ok": ok, "checks": [dataclasses.asdict(check) for check in checks]}
        if cluster:
            findings["command"] = cluster.command if ok else None
        print_json(findings)
    elif cluster and ok:
        say(f"To train on these hosts:\n    {cluster.command}")
    raise typer.Exit(0 if ok else 1)
