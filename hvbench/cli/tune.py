import dataclasses
import enum
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hvbench.cli.common import Hosts, Json, progress_aside
from hvbench.cli.sweep import DryRun, NoWait, Retry, RunDir, Slurm, finish, show_commands, sweep_settings_from
from hvbench.errors import UserError
from hvbench.terminal import printable

if TYPE_CHECKING:
    from hvbench.rundir.sweep import Ruleset as StoredRuleset
    from hvbench.tuning.plan import Tuning


class Ruleset(enum.StrEnum):
    EXTERNAL = "external"
    SELF = "self"


# The parameters that decide which trials there are. A tuning that is resumed by its directory takes none of them.
_PLAN_PARAMETERS = (
    "workloads",
    "data",
    "search_space",
    "fixed_beta1",
    "ruleset",
    "studies",
    "trials",
    "set_targets",
    "reruns",
    "seed",
    "ranks",
)
_KEYS_THAT_A_RESUME_MAY_SET = ("slurm.", "environment.", "stall_s", "interface")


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
    from hvbench.sweeps.request import SweepRequest
    from hvbench.tuning.algorithms import algorithms_named, drawn_as_before
    from hvbench.tuning.plan import Tuning
    from hvbench.tuning.reruns import carry_out_with_reruns
    from hvbench.units import host_slots

    overrides = sweep_settings_from(assignments)
    request = SweepRequest(
        algorithms[0],
        overrides=overrides,
        hosts=hosts,
        run_dir=run_dir,
        resume=resume,
        retry=retry,
        on_slurm=slurm,
        command=["hvbench", *sys.argv[1:]],
    )
    if SweepDirectory(Path(algorithms[0])).manifest.is_file():
        _require_same_plan(context, algorithms, overrides)
    elif not workloads:
        raise UserError("Name what to train, as in --workload mnist-mlp --data PATH.")
    elif search_space and fixed_beta1:
        raise UserError("--fixed-beta1 chooses a search space, and so does --search-space. Give one of them.")
    else:
        chosen = algorithms_named(algorithms, search_space, fixed_beta1, self_tuning=ruleset == Ruleset.SELF)
        if ranks is None:
            ranks = sum(host_slots(hosts).values()) if hosts else 1
        tuning = Tuning(
            algorithms=[drawn_as_before(algorithm, run_dir) for algorithm in chosen],
            workloads=workloads,
            data=data or [],
            overrides=overrides,
            ruleset=_stored_ruleset(ruleset, set_targets),
            studies=studies,
            trials=trials,
            reruns=reruns,
            ranks=ranks,
            seed=seed,
        )
        request = dataclasses.replace(request, source="tune", overrides={}, definition=_definition(tuning, run_dir))

    directory, manifest = request.plan()
    if dry_run:
        show_commands(directory, manifest, retry, as_json)
        return
    with progress_aside(as_json):
        manifest = carry_out_with_reruns(directory, manifest, retry, wait=not no_wait)
    finish(directory, manifest, as_json)


def _require_same_plan(context: typer.Context, algorithms: list[str], overrides: dict[str, Any]) -> None:
    """Refuses what would change the trials of a tuning that is resumed by its directory."""
    changes_runs = any(not key.startswith(_KEYS_THAT_A_RESUME_MAY_SET) for key in overrides)
    changes_plan = any(_was_given(context, name) for name in _PLAN_PARAMETERS)
    if len(algorithms) > 1 or changes_runs or changes_plan:
        raise UserError("To add to a tuning, repeat its command with the additions, --run-dir and --resume.")


def _was_given(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name != "DEFAULT"


def _stored_ruleset(ruleset: Ruleset, set_targets: bool) -> "StoredRuleset":
    if set_targets:
        return "target_setting"
    return "self" if ruleset == Ruleset.SELF else "external"


def _definition(tuning: "Tuning", run_dir: Path | None) -> dict[str, Any]:
    """The tuning as a sweep's definition. Warnings about its hyperparameters go to standard error."""
    from hvbench.rundir.sweep import SweepDirectory
    from hvbench.tuning.reruns import with_stored_reruns

    definition = tuning.definition()
    if run_dir:
        definition = with_stored_reruns(definition, SweepDirectory(run_dir))
    for algorithm in tuning.algorithms:
        for warning in algorithm.check_hyperparameters(tuning.overrides):
            print(f"Warning: {printable(warning)}", file=sys.stderr)
    return definition
