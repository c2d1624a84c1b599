import dataclasses
import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Hosts, Json, progress_aside
from hvbench.cli.sweep import DryRun, NoWait, Retry, RunDir, Slurm, finish, show_commands, sweep_settings_from
from hvbench.errors import UserError
from hvbench.terminal import printable


class Ruleset(enum.StrEnum):
    EXTERNAL = "external"
    SELF = "self"


_OF_THE_PLAN = "workloads data search_space fixed_beta1 ruleset studies trials set_targets reruns seed ranks"


def tune(
    context: typer.Context,
    algorithms: Annotated[
        list[str],
        typer.Argument(
            metavar="ALGORITHM...",
            help="Update rules, `all` eleven, submissions, or the directory of a tuning to resume.",
        ),
    ],
    workloads: Annotated[
        list[str] | None,
        typer.Option("--workload", "-w", help="A preset or config with a target, such as mnist-mlp; repeatable."),
    ] = None,
    data: Annotated[list[str] | None, typer.Option(metavar="[WORKLOAD=]PATH", help="The data; repeatable.")] = None,
    search_space: Annotated[
        Path | None, typer.Option(help="A tuning_search_space.json. Default: each algorithm's own.")
    ] = None,
    fixed_beta1: Annotated[bool, typer.Option("--fixed-beta1", help="Take the search spaces with beta1 0.9.")] = False,
    ruleset: Annotated[Ruleset, typer.Option(help="self: one trial a study, with 1.5 budgets.")] = Ruleset.EXTERNAL,
    studies: Annotated[int, typer.Option(min=1, help="Independent searches; their median counts.")] = 3,
    trials: Annotated[int, typer.Option(min=1, help="Trials in a study; the fastest counts.")] = 5,
    set_targets: Annotated[bool, typer.Option("--set-targets", help="Find targets, instead of racing.")] = False,
    reruns: Annotated[int, typer.Option(min=1, max=1000, help="Seeds for the best trial of --set-targets.")] = 20,
    seed: Annotated[int, typer.Option(min=0, max=1 << 30, help="Decides the points, and the trials' seeds.")] = 1,
    ranks: Annotated[int | None, typer.Option(min=1, help="Of each trial. Default: the slots of -H, or 1.")] = None,
    hosts: Hosts = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key of every workload, or one like slurm.time."),
    ] = None,
    run_dir: RunDir = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the tuning in --run-dir, or add to it.")] = False,
    retry: Retry = False,
    slurm: Slurm = False,
    no_wait: NoWait = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Tune algorithms with equal budgets, and rank them by time to target. Exits with 1 unless all trials ran."""
    from hvbench.rundir.sweep import SweepDirectory
    from hvbench.sweeps import request
    from hvbench.tuning.algorithms import algorithm_of, drawn_as_before, tunable_rules
    from hvbench.tuning.plan import Tuning
    from hvbench.tuning.reruns import keeping_reruns, with_reruns
    from hvbench.units import host_slots

    overrides = sweep_settings_from(assignments)
    command = ["hvbench", *sys.argv[1:]]
    asked = request.SweepRequest(algorithms[0], overrides, [], hosts, run_dir, resume, retry, slurm, False, command)
    if SweepDirectory(Path(algorithms[0])).manifest.is_file():
        sources = (context.get_parameter_source(name) for name in _OF_THE_PLAN.split())
        changes_runs = any(not key.startswith(("slurm.", "environment.", "stall_s", "interface")) for key in overrides)
        if algorithms[1:] or changes_runs or any(source and source.name != "DEFAULT" for source in sources):
            raise UserError("To add to a tuning, repeat its command with the additions, --run-dir and --resume.")
    elif not workloads:
        raise UserError("Name what to train, as in --workload mnist-mlp --data PATH.")
    elif search_space and fixed_beta1:
        raise UserError("--fixed-beta1 chooses a search space, and so does --search-space. Give one of them.")
    else:
        names = dict.fromkeys(name for own in algorithms for name in (tunable_rules() if own == "all" else [own]))
        chosen = [algorithm_of(name, search_space, fixed_beta1, ruleset == Ruleset.SELF) for name in names]
        tuning = Tuning(
            [drawn_as_before(algorithm, run_dir) for algorithm in chosen],
            workloads,
            data or [],
            overrides,
            "target_setting" if set_targets else "self" if ruleset == Ruleset.SELF else "external",
            studies,
            trials,
            reruns,
            ranks or (sum(host_slots(hosts).values()) if hosts else 1),
            seed,
        )
        definition = keeping_reruns(tuning.definition(), SweepDirectory(run_dir)) if run_dir else tuning.definition()
        for warning in (own for algorithm in tuning.algorithms for own in algorithm.check_hyperparameters(overrides)):
            print(f"Warning: {printable(warning)}", file=sys.stderr)
        asked = dataclasses.replace(asked, source="tune", overrides={}, definition=definition)
    directory, manifest = asked.plan()
    if dry_run:
        return show_commands(directory, manifest, retry, as_json)
    with progress_aside(as_json):
        was_stopped = request.carry_out(directory, manifest, retry, wait=not no_wait)
        if with_those_due := with_reruns(directory, manifest):
            manifest = request.extended(manifest, with_those_due)
            if not was_stopped:
                request.carry_out(directory, manifest, retry=False, wait=not no_wait)
    return finish(directory, manifest, as_json)
