"""The placeholders in a user's command, such as {ranks}. {{ranks}} is the text itself, and ${NAME} is the shell's."""

import re
from collections.abc import Mapping

OF_THE_JOB = ("ranks", "hosts", "host_count", "master_addr", "master_port")
OF_A_HOST = ("ranks_per_host", "host_rank")
OF_A_RANK = ("rank", "local_rank")

_NAME = r"[A-Za-z_][\w.-]*"
_PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{{_NAME}\}})\}}|(?<!\$)\{{(?P<name>{_NAME})\}}")


def names_in(command: str) -> set[str]:
    return {found["name"] for found in _PLACEHOLDER.finditer(command) if found["name"]}


def partly_filled(command: str, values: Mapping[str, object]) -> str:
    """The command with these values in it. The other placeholders and the doubled braces stay for `filled`."""
    return _PLACEHOLDER.sub(lambda found: str(values.get(found["name"], found[0])), command)


def filled(command: str, values: Mapping[str, object]) -> str:
    """The command as the shell gets it. The values are not quoted, so they must hold nothing that a shell reads."""
    return _PLACEHOLDER.sub(lambda found: found["escaped"] or str(values.get(found["name"], found[0])), command)


def values_of_the_layout(ranks_by_host: Mapping[str, int]) -> dict[str, object]:
    """The values that follow from the hosts and their ranks, and are the same for every copy of the command."""
    counts = list(ranks_by_host.values())
    values: dict[str, object] = {
        "ranks": sum(counts),
        "hosts": ",".join(f"{host}:{count}" for host, count in ranks_by_host.items()),
        "host_count": len(counts),
    }
    if len(set(counts)) == 1:
        values["ranks_per_host"] = counts[0]
    return values
