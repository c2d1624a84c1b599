"""Commands that can be pasted: a run's launch with something changed, or its prediction."""

from collections import Counter
from collections.abc import Sequence

from hvbench.analysis.measures.links import FABRIC
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.studies.forecast.points import point_to_fit
from hvbench.config.load import Settings, assignments
from hvbench.reports.advice.frameworks import TRAINER, framework_of
from hvbench.terminal import shell_words

# A list of more hosts than this is too long to read, and the user has it in a script or a scheduler.
_MAX_HOSTS = 8


def prediction_command(measured: MeasuredRun, *options: object) -> str | None:
    """The `predict` command with these options, or None for a run that `predict` refuses."""
    if not measured.timed.has_phases and ("--without" in options or point_to_fit(measured) is None):
        return None
    path = str(measured.run.path)
    if path.startswith("-"):
        path = f"./{path}"
    return shell_words("hvbench", "predict", path, *options)


def training_command(
    measured: MeasuredRun,
    *,
    settings: Settings | None = None,
    launcher_options: Sequence[str] = (),
    interface: str | None = None,
    slots: dict[str, int] | None = None,
) -> str | None:
    """The command that trains the run anew with something changed, or None if the run does not tell it."""
    launch = measured.timed.launch
    if slots is None:
        slots = dict(Counter(launch.hosts[rank.host].name for rank in launch.ranks))
    if framework_of(launch) is not TRAINER or not launch.preset or not 0 < len(slots) <= _MAX_HOSTS:
        return None
    train = ["hvbench", "train", launch.preset, *assignments(launch.overrides | (settings or {}))]
    if len(launch.ranks) == 1:
        return shell_words(*train)

    launcher = ["horovodrun"]
    if launch.controller in ("gloo", "mpi"):
        launcher.append(f"--{launch.controller}")
    launcher += ["-np", str(sum(slots.values()))]
    if len(launch.hosts) > 1:
        launcher += ["-H", hosts_option(slots)]
    interface = interface or _interface_of_all_hosts(measured)
    if len(slots) > 1 and interface:
        launcher += ["--network-interfaces", interface]
    return shell_words(*launcher, *launcher_options, *train)


def hosts_option(slots: dict[str, int]) -> str:
    """Hosts as horovodrun's -H takes them, such as a:2,b:2."""
    return ",".join(f"{host}:{count}" for host, count in slots.items())


def _interface_of_all_hosts(measured: MeasuredRun) -> str | None:
    """The interface that carried the gradients, if it has one name everywhere. horovodrun might choose another."""
    names = {link.name for link in measured.links.values()}
    if len(names) != 1 or FABRIC in names:
        return None
    return names.pop()
