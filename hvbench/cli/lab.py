from pathlib import Path
from typing import Annotated

import typer


def lab(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What to run on host a.")],
    hosts: Annotated[int, typer.Option(min=1, max=26, help="How many; they are named a, b, c and so on.")] = 2,
    link: Annotated[str | None, typer.Option(metavar="RATE", help="Cap each host's link, as in 200mbit.")] = None,
    loss: Annotated[str | None, typer.Option(metavar="SHARE", help="Drop packets between hosts, as in 2%.")] = None,
    delay: Annotated[
        str | None, typer.Option(metavar="TIME", help="Delay packets between hosts, each way, as in 10ms.")
    ] = None,
    slow_host: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give only this host's link the cap, loss and delay.")
    ] = None,
    share_cores: Annotated[
        bool, typer.Option("--share-cores", help="Let every host use every core. Default: divide them.")
    ] = False,
    private: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, resolve_path=True, help="A folder that only a shares; repeatable."),
    ] = None,
    clock_skew: Annotated[int, typer.Option(min=0, metavar="SECONDS", help="Shift other hosts' monotonic clocks.")] = 0,
    slurm: Annotated[bool, typer.Option("--slurm", help="Run Slurm, with the partitions lab and urgent.")] = False,
    slurm_gpus: Annotated[
        int, typer.Option(min=0, max=64, metavar="N", help="Run Slurm, and tell it that each host has N GPUs.")
    ] = 0,
) -> None:
    """Run a command on an emulated cluster: network namespaces with real ssh. Needs root.

    Example: hvbench lab --hosts 2 --link 200mbit -- horovodrun -np 2 -H a:1,b:1 hvbench train deep-mnist
    """
    from hvbench.lab.cluster import Lab, run_in_lab
    from hvbench.lab.options import delay_seconds
    from hvbench.units import link_bits_per_s, share

    cluster = Lab(
        hosts=hosts,
        link_bits_per_s=None if link is None else link_bits_per_s(link),
        share_cores=share_cores,
        private_folders=[str(folder) for folder in private or []],
        clock_skew_s=clock_skew,
        command=command,
        slurm=slurm or slurm_gpus > 0,
        slurm_gpus=slurm_gpus,
        loss_share=0.0 if loss is None else share(loss, "--loss"),
        delay_s=0.0 if delay is None else delay_seconds(delay),
        slow_host=slow_host,
    )
    raise typer.Exit(run_in_lab(cluster))
