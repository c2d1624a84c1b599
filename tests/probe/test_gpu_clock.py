"""The probe's timeline and its hooks for GPUs, against a double of CUDA whose streams run behind the host."""

import contextlib
import gc
import importlib
import sys
import threading
import types
import weakref

import pytest

from hvbench.probe import timeline
from hvbench.probe.booking import Books
from hvbench.probe.frameworks import pytorch_gpu, updates
from hvbench.probe.gpu_clock import CudaClock
from hvbench.probe.identity import Identity
from hvbench.probe.messages import Site
from hvbench.probe.process import probe
from hvbench.probe.samples import Clues, Sample
from hvbench.probe.segments import Kind
from hvbench.probe.wrapping import wrapped
from tests.support.fake_cuda import fake_cuda

LAUNCH_S = 0.0001


class Rank:
    """A training loop's calls as the probe's hooks see them, with kernels and host code of known lengths."""

    def __init__(self, monkeypatch, ranks=1, clock_rate=1.0):
        self.cuda = fake_cuda(clock_rate)
        clock = types.SimpleNamespace(monotonic=lambda: self.cuda.now_s, process_time=lambda: 0.0)
        monkeypatch.setattr(timeline, "time", clock)
        self.books = Books()
        self.books.open(0, ranks)
        self.books.namer.has_optimizer = True
        self.timeline = timeline.Timeline(self.books.hand_in)
        self.timeline.gpu_clock = CudaClock(self.cuda, types.SimpleNamespace(index=0))
        state = {"is_on": True, "books": self.books, "timeline": self.timeline, "identity": Identity(0, ranks)}
        monkeypatch.setattr(probe, "__dict__", vars(probe) | state)
        monkeypatch.setattr(pytorch_gpu, "_gpu", pytorch_gpu._Gpu())
        monkeypatch.setattr(updates, "steps", updates.StepCounter())
        pytorch_gpu.HOOKS["torch.cuda.streams"](self.cuda)
        pytorch_gpu.HOOKS["torch.cuda.graphs"](self.cuda)

    @contextlib.contextmanager
    def inside(self, kind):
        if kind is Kind.BACKWARD:
            pytorch_gpu.note_backward()
        self.timeline.enter(kind)
        yield
        self.timeline.leave()

    def kernel(self, seconds):
        self.cuda.stream.launch(seconds)
        self.cuda.now_s += LAUNCH_S

    def host(self, seconds, function):
        """Host code, with a sample for each millisecond."""
        for _ in range(round(1000 * seconds)):
            self.cuda.now_s += 0.001
            self.timeline.current.add(Sample(self.cuda.now_s, 0.001, Site("train.py", 1, function, ""), Clues()))

    def item(self):
        """The job's own wait for the GPU."""
        self.host(self.cuda.stream.idle_from_s - self.cuda.now_s, "item")

    def collective_in(self, stream, seconds):
        """As FSDP does it: the stream waits for the step's, and then runs the collective."""
        steps_stream = self.cuda.stream
        stream.wait_stream(steps_stream)
        self.cuda.stream = stream
        self.timeline.work.add_exchanged(1e6)
        probe.collectives_begun += 1
        pytorch_gpu.note_collective()
        stream.launch(seconds)
        self.cuda.stream = steps_stream

    def step(self, input_s=0.0, in_forward=None, in_backward=None):
        with self.inside(Kind.INPUT):
            self.host(input_s, "load")
        for kind, seconds, more in ((Kind.FORWARD, 0.03, in_forward), (Kind.BACKWARD, 0.06, in_backward)):
            with self.inside(kind):
                self.kernel(seconds)
                if more:
                    more()
        with self.inside(Kind.UPDATE):
            self.kernel(0.01)
        self.timeline.end_step()

    def last_step(self, *columns):
        """Milliseconds, once the GPU has ended all its work."""
        self.cuda.now_s = self.cuda.stream.launch(0.0) + 0.001
        self.timeline.finish()
        assert probe.is_on
        row = self.books.rows[-1]
        return [None if row.get(column) is None else pytest.approx(1000 * row[column], abs=1.1) for column in columns]

    def seconds_at(self, function):
        return sum(seconds for _, site, seconds in self.books.lines if site.function == function)


@pytest.fixture
def rank(monkeypatch):
    return Rank(monkeypatch)


@pytest.fixture
def one_of_two(monkeypatch):
    return Rank(monkeypatch, ranks=2)


def test_steps_are_booked_late_and_have_the_gpus_times(rank):
    for _ in range(10):
        rank.step(input_s=0.02)
        rank.host(0.03, "hidden")
    assert len(rank.books.rows) < 6
    assert rank.last_step("step_s", "input_s", "compute_s", "update_s", "user_code_s") == [100, 0, 90, 10, 0]
    assert len(rank.books.rows) == 10
    assert rank.seconds_at("hidden") == rank.seconds_at("load") == 0


def test_only_what_follows_a_read_of_the_loss_is_blamed(rank):
    for _ in range(12):
        rank.step(input_s=0.02)
        rank.host(0.04, "hidden")
        rank.item()
        rank.host(0.05, "exposed")
    assert rank.last_step("step_s", "input_s", "compute_s", "user_code_s") == [170, 20, 90, 50]
    assert rank.seconds_at("exposed") == pytest.approx(10 * 0.05 + 0.05, rel=0.03)
    assert rank.seconds_at("hidden") == 0
    assert rank.seconds_at("item") < 0.02


def test_host_code_that_outlasts_the_queue_costs_what_is_left(rank):
    for _ in range(5):
        rank.step()
        rank.host(0.13, "long")
    assert rank.last_step("step_s", "user_code_s") == [130, 30]


def test_kernels_that_are_launched_between_the_hooks_are_not_the_users_code(rank):
    for _ in range(5):
        rank.step()
        rank.kernel(0.04)
    assert rank.last_step("compute_s", "user_code_s") == [130, 0]


def test_a_read_inside_the_forward_pass_is_not_blamed_for_the_pass(rank):
    for _ in range(5):
        rank.step(in_forward=rank.item)
    assert rank.last_step("compute_s", "user_code_s") == [90, 0]


def test_a_collection_that_the_queue_hides_costs_nothing_and_has_no_line(rank):
    for _ in range(5):
        rank.step()
        with rank.inside(Kind.COLLECTING):
            rank.cuda.now_s += 0.05
    assert rank.last_step("gc_s") == [0]
    assert sum(seconds for phase, _, seconds in rank.books.lines if phase == "gc") == 0


@pytest.mark.parametrize("clock_rate", [1.0001, 0.9999])
def test_lines_are_still_found_after_hours_of_drift(monkeypatch, clock_rate):
    rank = Rank(monkeypatch, clock_rate=clock_rate)
    rank.step()
    rank.cuda.now_s += 4 * 3600
    for _ in range(4):
        rank.step()
        rank.item()
        rank.host(0.05, "exposed")
    assert rank.last_step("user_code_s") == [50]
    assert rank.seconds_at("exposed") == pytest.approx(4 * 0.05, rel=0.03)


def test_a_late_return_from_recording_does_not_shift_the_gpus_clock(rank):
    # Recording gives up the interpreter's lock, which another thread may then keep for a while.
    rank.cuda.recording_s = 0.04
    rank.step()
    rank.cuda.recording_s = 0.0
    for _ in range(4):
        rank.step()
        rank.item()
        rank.host(0.05, "exposed")
    rank.last_step()
    assert rank.seconds_at("exposed") == pytest.approx(4 * 0.05, rel=0.03)


def test_the_clock_follows_the_job_out_of_its_warm_up_stream(rank):
    rank.step()
    rank.item()
    rank.cuda.stream = rank.cuda.Stream()
    for _ in range(4):
        rank.step()
    assert rank.last_step("step_s", "compute_s") == [100, 90]


def test_a_last_save_is_booked(rank):
    for _ in range(3):
        rank.step()
    rank.item()
    with rank.inside(Kind.SAVING):
        rank.host(0.2, "save")
    rank.cuda.now_s += 0.001
    rank.timeline.finish()
    rank.books.end_pauses()
    assert [pause["duration_s"] for pause in rank.books.pauses] == [pytest.approx(0.2, abs=0.002)]


def test_a_plain_step_takes_eight_events_and_keeps_none_for_long(rank):
    for _ in range(200):
        rank.step()
        rank.item()
    assert rank.cuda.events == 8 * 200
    assert sum(isinstance(thing, rank.cuda.Event) for thing in gc.get_objects()) < 20


def test_a_forked_child_frees_no_event_of_its_parent(rank):
    rank.step()
    event = weakref.ref(rank.timeline.current.event)
    del rank.timeline
    probe._after_fork()
    gc.collect()
    assert probe.timeline.gpu_clock is None
    assert event() is not None


def on_autograds_thread(monkeypatch, action, graph_task_id=7):
    torch = types.SimpleNamespace(
        _C=types.SimpleNamespace(_current_graph_task_id=lambda: graph_task_id),
        cuda=types.SimpleNamespace(current_device=lambda: 0),
    )
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        thread = threading.Thread(target=action)
        thread.start()
        thread.join()


def test_under_fsdp_the_wait_is_what_computing_does_not_hide(monkeypatch, one_of_two):
    rank = one_of_two
    stream = rank.cuda.Stream()

    def exchange_beside_a_layer():
        rank.collective_in(stream, 0.05)
        rank.kernel(0.02)
        rank.cuda.stream.wait_stream(stream)

    for _ in range(4):
        rank.step(
            in_forward=exchange_beside_a_layer,
            in_backward=lambda: on_autograds_thread(monkeypatch, exchange_beside_a_layer),
        )
    assert rank.last_step("wait_s", "compute_s") == [2 * 30, 90 + 2 * 20]


def test_a_wait_for_a_stream_without_collectives_is_no_wait_for_ranks(one_of_two):
    rank = one_of_two
    copying = rank.cuda.Stream()

    def wait_for_a_copy():
        rank.timeline.work.add_exchanged(1e6)
        copying.wait_stream(rank.cuda.stream)
        copying.launch(0.05)
        rank.cuda.stream.wait_stream(copying)

    for _ in range(4):
        rank.step(in_forward=wait_for_a_copy)
    assert rank.last_step("wait_s", "compute_s") == [0, 140]


def test_the_wait_is_unknown_if_no_hook_sees_the_steps_stream_wait(one_of_two):
    rank = one_of_two
    stream = rank.cuda.Stream()
    for _ in range(4):
        rank.step(in_backward=lambda: rank.collective_in(stream, 0.05))
    assert rank.last_step("step_s", "wait_s", "compute_s") == [100, None, None]


@pytest.mark.parametrize(("graph_task_id", "wait_ms"), [(7, 25), (-1, 0)], ids=["autograd", "another"])
def test_a_collective_is_timed_on_autograds_thread_and_on_no_other(monkeypatch, one_of_two, graph_task_id, wait_ms):
    rank = one_of_two
    all_reduce = wrapped(lambda: rank.kernel(0.025), pytorch_gpu.Wait())
    for _ in range(4):
        rank.timeline.work.add_exchanged(1e6)
        rank.step(in_backward=lambda: on_autograds_thread(monkeypatch, all_reduce, graph_task_id))
    assert rank.last_step("step_s", "wait_s") == [125, wait_ms]


def captured_step(rank, collectives):
    rank.timeline.work.add_exchanged(1e6)
    rank.step()
    rank.item()
    graph = rank.cuda.CUDAGraph()
    graph.capture_begin()
    rank.step()
    probe.collectives_begun += collectives
    graph.capture_end()
    graph.replay_s = 0.07
    return graph


def test_each_replay_of_a_captured_step_is_a_step(rank):
    graph = captured_step(rank, collectives=0)
    for _ in range(5):
        graph.replay()
    assert rank.timeline.steps_done == 2 + 5
    assert rank.last_step("step_s", "compute_s", "user_code_s") == [70, 70, 0]


def test_the_wait_inside_a_graph_is_unknown(one_of_two):
    graph = captured_step(one_of_two, collectives=1)
    for _ in range(5):
        graph.replay()
    assert probe.collectives_begun == 1 + 5
    assert one_of_two.last_step("step_s", "wait_s", "compute_s") == [70, None, None]


def test_a_step_whose_update_the_scaler_leaves_out_ends_and_shows_its_loss(rank):
    class GradScaler:
        def is_enabled(self):
            return True

        def step(self, optimizer):
            rank.item()

    pytorch_gpu.HOOKS["torch.amp.grad_scaler"](types.SimpleNamespace(GradScaler=GradScaler))
    optimizer = object()
    for loss in (1.0, float("nan"), float("nan")):
        rank.timeline.work.losses.append(loss)
        with rank.inside(Kind.BACKWARD):
            rank.kernel(0.06)
        GradScaler().step(optimizer)
    assert rank.last_step("compute_s", "update_s") == [60, 0]
    assert rank.timeline.steps_done == 3
    assert rank.books.not_finite_from_step == 1


@pytest.mark.launch
def test_pytorch_has_all_that_these_hooks_wrap(monkeypatch):
    found = {}

    def look_up(module, path, hook):
        class_name, method = path.split(".")
        found[module.__name__, path] = hasattr(getattr(module, class_name), method)

    monkeypatch.setattr(pytorch_gpu, "wrap", look_up)
    for name, hook_module in pytorch_gpu.HOOKS.items():
        hook_module(importlib.import_module(name))
    assert list(found.values()) == [True] * 7
    assert sys.modules["torch"]._C._current_graph_task_id() == -1
