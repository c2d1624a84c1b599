import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hvbench import units
from hvbench.cli.common import Assignments, Json, print_json, progress_aside, settings_from
from hvbench.cli.force import Force
from hvbench.errors import UserError
from hvbench.terminal import print_table, say

if TYPE_CHECKING:
    from hvbench.rundir.netbench_result import NetbenchResult


def netbench(
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="The largest message, up to 2GB.")] = "64MiB",
    output: Annotated[Path | None, typer.Option(help="Also write JSON here, for predict --calibration.")] = None,
    assignments: Assignments = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Under horovodrun: measure allreduce latency and bandwidth over message sizes. --set takes device and threads."""
    from hvbench.config.load import machine_config
    from hvbench.install.status import import_horovod
    from hvbench.outputs.user_files import Output, Purpose, marked
    from hvbench.probe.identity import launched_as
    from hvbench.rundir.manifest import manifest_text
    from hvbench.units import size_bytes

    max_bytes = size_bytes(max_size, "--max-size")
    settings = settings_from(assignments)
    if not 4 <= max_bytes <= 2e9:
        raise UserError(f"--max-size {max_size} is outside 4B to 2GB.")
    for key in settings:
        if key not in ("device", "threads"):
            raise UserError(f"{key} means nothing to netbench. Here --set changes only device and threads.")
    machine = machine_config(settings)
    destination = None
    if output and launched_as().rank == 0:  # The other ranks may be on hosts that lack the folder.
        purpose = Purpose("a netbench result", marked(rb'\{\n "format": "hvbench-netbench",\n'))
        destination = Output(output, purpose, force=force)
        destination.refuse_beside_json(as_json)
    is_piped = destination is not None and destination.is_standard_output
    import_horovod()
    from hvbench.training.exchange import netbench as experiment
    from hvbench.training.exchange.by_host import MOST_HOSTS_VARIABLE
    from hvbench.training.exchange.horovod_errors import horovod_errors_explained
    from hvbench.training.horovod_ranks import HorovodRanks

    os.environ[MOST_HOSTS_VARIABLE] = "0"  # Only in a ring of all ranks is the bus bandwidth that of the link.
    with horovod_errors_explained(), progress_aside(as_json or is_piped):
        group = HorovodRanks.start(machine)
        result = experiment.netbench(group, max_bytes)
    if not group.is_chief:
        return
    with progress_aside(is_piped):
        if as_json:
            print_json(result.model_dump())
        else:
            _print_result(result)
    if destination:
        destination.write(manifest_text(result))


def _print_result(result: "NetbenchResult") -> None:
    say(f"Allreduce of float32 among {result.ranks} ranks on {', '.join(result.hosts)}, over {result.collectives}")
    rows = []
    for size in result.sizes:
        times = [units.duration(time_s) for time_s in (size.time_s, size.low_s, size.high_s)]
        rates = [f"{units.size(rate)}/s" for rate in (size.algbw_bytes_per_s, size.busbw_bytes_per_s)]
        rows.append([units.size(size.bytes), *times, *rates])
    print_table(["Size", "Median", "Fastest", "Slowest", "algbw", "busbw"], rows)
    peak = units.bit_rate(max(size.busbw_bytes_per_s for size in result.sizes))
    latency = units.duration(result.latency_s)
    if result.cycle_time_s:
        latency += f", with Horovod's cycle of {units.duration(result.cycle_time_s)}"
    say(f"Latency {latency}. The best bus bandwidth is {peak}.")
