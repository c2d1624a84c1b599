import dataclasses

import typer

from hvbench.cli.common import Json, print_json
from hvbench.terminal import say


def doctor(as_json: Json = False) -> None:
    """Check that this host can train, and say how to fix what cannot. Exits with 1 on a problem."""
    from hvbench.install.doctor import check_host

    checks = []
    for check in check_host():
        checks.append(check)
        if not as_json:
            say(f"{check.outcome:<8} {check.name}: {check.detail}")
    ok = all(check.outcome != "problem" for check in checks)
    if as_json:
        print_json({"ok": ok, "checks": [dataclasses.asdict(check) for check in checks]})
    raise typer.Exit(0 if ok else 1)
