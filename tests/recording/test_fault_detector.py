import pytest

from hvbench.config.run import FaultConfig
from hvbench.probe.step_timer import SAVING, WAITING
from hvbench.recording.fault_detector import Beat, FaultDetector


def first_fault(beats_at, seconds=25_000):
    """The second and the kind of the first fault. `beats_at` gives the beats that are heard in each second."""
    detector = FaultDetector(
        FaultConfig(silent_s=20, stall_s=50), ["a", "b"], dict.fromkeys((0, 1), Beat(0, "start-up", 0, True))
    )
    for second in range(1, seconds):
        for rank, beat in enumerate(beats_at(second)):
            detector.hear(rank, beat)
        if fault := detector.after(1, sees_all=True):
            return second, fault.kind, fault.rank, fault.phase
    return None


WAITS = Beat(3, WAITING, 1, False)


@pytest.mark.parametrize(
    ("beats_at", "expected"),
    [
        (lambda second: [WAITS, Beat(3, "evaluation", second // 40, True)], None),
        (lambda second: [WAITS, Beat(3, "input", 1, True)], (51, "hung", 1, "input")),
        (lambda second: [WAITS, Beat(3, "compute", 1, True, longest_step_s=30)], (151, "hung", 1, "compute")),
        (lambda second: [Beat(3, SAVING, 1, True), WAITS], (301, "hung", 0, SAVING)),
        (lambda second: [WAITS, Beat(3, "compute", 1, True, is_active=second <= 200)], (250, "hung", 1, "compute")),
        (lambda second: [WAITS, Beat(3, "compute", 1, True, is_active=True)], (6 * 3600 + 1, "hung", 1, "compute")),
        (lambda second: [WAITS, WAITS], (51, "stalled", None, WAITING)),
        (lambda second: [WAITS, WAITS][: 1 + (second < 10)], (29, "silent", 1, WAITING)),
    ],
    ids=["slow", "hung", "long steps", "a save", "works, then sleeps", "endless loop", "all wait", "silent"],
)
def test_who_is_at_fault_and_when(beats_at, expected):
    assert first_fault(beats_at) == expected
