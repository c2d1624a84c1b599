"""What one job of a sweep has recorded: how far it has come, and how it ended."""

import time

from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.creation import next_launch_number
from hvbench.rundir.follow import RunFollower, Window
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import Launch, read_launches
from hvbench.sweeps.host_questions import recorded_step_bytes

# Reading takes CPU time on a host whose speed is being measured.
_READ_EVERY_S = 15.0


def last_launch(folder: RunDirectory) -> Launch | None:
    """The run's newest launch, or None if it has none that can be read."""
    try:
        launches = read_launches(folder)
    except UserError:
        return None
    return launches[max(launches)]


def is_complete(folder: RunDirectory) -> bool:
    launch = last_launch(folder)
    return launch is not None and launch.status == "complete"


class RunRecords:
    """The launch that a job adds to a run directory. Make it before the job starts, so that earlier ones stay out."""

    def __init__(self, folder: RunDirectory) -> None:
        self.folder = folder
        self.first_launch = next_launch_number(folder)
        """The lowest number that the launch can have. It is higher if another host has launches not yet fetched."""
        self._follower = RunFollower(folder.path, Window(rows=1), only=[tables.STEPS])
        self._recent_step: str | None = None
        self._next_read_s = 0.0
        self._counted_bytes = 0
        self._counted_steps = 0

    def launch(self) -> Launch | None:
        """The job's launch, or None if it has not recorded one."""
        try:
            launches = read_launches(self.folder)
        except UserError:
            return None
        newest = max(launches)
        return launches[newest] if newest >= self.first_launch else None

    def step_bytes(self) -> int:
        """A number that grows with each step that the job records."""
        return recorded_step_bytes(str(self.folder.path), self.first_launch)

    def last_step(self) -> str | None:
        """How far the job has come, as in `step 20/100`. None if no step of it can be read."""
        if not self.step_bytes():
            return None
        try:
            run = self._follower.read()
        except (UserError, OSError):
            return None
        steps = run[tables.STEPS]["step"]
        if steps.empty:
            return None
        done = f"step {int(steps.max()) + 1:,}"
        total = run.last.stored_count("steps")
        return f"{done}/{total:,}" if total else done

    def steps_of_slowest_rank(self) -> int:
        """The number of steps that every rank that was heard has recorded in the newest launch."""
        step_bytes = self.step_bytes()
        if step_bytes != self._counted_bytes:
            self._counted_steps = self._read_steps_of_slowest_rank()
            self._counted_bytes = step_bytes if self._counted_steps else 0
        return self._counted_steps

    def _read_steps_of_slowest_rank(self) -> int:
        try:
            run = self._follower.read()
        except (UserError, OSError):
            return 0
        steps = run[tables.STEPS]
        steps = steps[steps["launch"] == max(run.launches)]
        done_by_rank = (steps["step"] + steps["span_steps"].fillna(1)).groupby(steps["rank"]).max()
        if done_by_rank.empty or len(done_by_rank) < sum(rank.pid is not None for rank in run.last.ranks):
            return 0
        return int(done_by_rank.min()) - run.last.start_step

    def recent_step(self) -> str | None:
        """The `last_step` of some seconds ago, which is cheap enough to ask for at any time."""
        if time.monotonic() >= self._next_read_s and self.step_bytes():
            self._recent_step = self.last_step()
            self._next_read_s = time.monotonic() + _READ_EVERY_S
        return self._recent_step

    def failure(self) -> str | None:
        """Why the job failed, if it recorded that."""
        launch = self.launch()
        if launch is None or launch.status != "failed":
            return None
        # A baseline's ranks do not tell each other why they fail, so rank 0 may have recorded only a lost contact.
        is_baseline_with_several_ranks = launch.engine is not None and len(launch.ranks) > 1
        if is_baseline_with_several_ranks and launch.fault is None:
            return None
        return launch.message
