"""The healthy runs, and the faults that were in view while the report's rules were written."""

import re
from dataclasses import replace

from benchmarks.verdicts.programs.case import Case, Change, adding
from benchmarks.verdicts.programs.jobs import SCRIPTS, Job

DDP = Job(SCRIPTS / "ddp.py", "torchrun", training_loop="for number, (clips, labels) in")
FSDP = Job(SCRIPTS / "fsdp.py", "torchrun", training_loop="for clips, labels in")
LIGHTNING = Job(SCRIPTS / "lightning_fit.py", "torchrun")
TRAINER = Job(SCRIPTS / "hf_trainer.py", "torchrun")
HOROVOD_TORCH = Job(SCRIPTS / "horovod_torch.py", "mpirun")
TAPE = Job(SCRIPTS / "horovod_tape.py", "horovodrun-gloo")
HOROVOD_FIT = Job(SCRIPTS / "horovod_fit.py", "horovodrun-mpi")
KERAS = Job(SCRIPTS / "keras_fit.py", "python", ranks=1)

_DDP_IN_LAB = DDP.on_link(None)
_HOROVOD_IN_LAB = replace(HOROVOD_TORCH, launcher="horovodrun-gloo").on_link(None)
_ACCUMULATING = "--accumulate 2 --batch-size 16"
_GROWING = "--lengths growing"


def _faster_link(job: Job, match: re.Match) -> Job:
    return job.on_link(float(match[1]) * {"M": 1, "G": 1000}[match[2]])


def _fewer_exchanges(passes_now: int, options: str = "") -> Change:
    return lambda job, match: job.adding(f"--accumulate {passes_now * int(match[1])} --steps 40 {options}")


WORKERS = {r"num_workers=(\d+)": adding(r"--workers \1")}
PREFETCH = {r"num_parallel_calls=(\d+)": adding(r"--parallel-reads \1"), "prefetch": adding("--prefetch")}
LOG_IN_THREAD = {"in another thread": adding("--log-in-thread")}
SAVE_SELDOM = {r"[Ss]ave only every ([\d,]+) steps": adding(r"--save-every \1")}
FREEZE = {r"gc\.freeze\(\)": adding("--freeze")}
LINK = {r"link that carries ([\d.]+) ([MG])bit/s": _faster_link, "Halve the bytes": adding("--float16")}
# The clips are filtered before training, so the job reads them as they are.
_PREPARE_ONCE = {"Make each batch cheaper": adding("--denoise 0")}
_TAKE_AWAY = "Take away what only it does"
_NO_AUDIT = {_TAKE_AWAY: adding("--audit 0")}
_EXCHANGE_SELDOM = r"Exchange once for (\d+) times"

_READ = "time.sleep(self.latency_s)"
_POST = "time.sleep(self.round_trip_s)"
_AUDIT = "hidden.detach().sort()"


def _fault(name: str, twin: Job, options: str, cause: str, line: str | None, remedies: dict[str, Change]) -> Case:
    ranks = [int(rank) for rank in re.findall(r"--only-rank (\d+)", options)]
    return Case(name, twin.adding(options), twin, cause, ranks, line, remedies)


CASES = [
    Case("DDP", DDP),
    _fault("DDP: slow storage", DDP, "--read-ms 1", "input", _READ, WORKERS),
    _fault("DDP: slow storage on rank 1", DDP, "--read-ms 0.8 --only-rank 1", "input", _READ, WORKERS),
    _fault("DDP: filtering in the data set", DDP, "--denoise 70", "input", "np.fft.irfft", WORKERS | _PREPARE_ONCE),
    _fault("DDP: too few loader workers", DDP, "--read-ms 2.4 --workers 1", "input", _READ, WORKERS),
    _fault("DDP: blocking logger on rank 0", DDP, "--log-ms 25 --only-rank 0", "user_code", _POST, LOG_IN_THREAD),
    _fault(
        "DDP: a metric in pure Python",
        DDP,
        "--metrics-every 1",
        "user_code",
        "ascending = sum(",
        {"less often": adding("--metrics-every 10")},
    ),
    Case(
        "DDP: rank 0 saves too often", DDP.adding("--save-every 2"), DDP, "checkpoint", [0], "torch.save(", SAVE_SELDOM
    ),
    _fault(
        "DDP: gc.collect() in the loop",
        DDP,
        "--collect-every 5",
        "garbage_collection",
        "gc.collect()",
        FREEZE | {r"gc\.collect\(\)": adding("--collect-every 0")},
    ),
    _fault("DDP: many small objects", DDP, "--candidates 25000", "garbage_collection", "[[step] for _", FREEZE),
    _fault("DDP: rank 1 checks its activations", DDP, "--audit 3 --only-rank 1", "straggler", _AUDIT, _NO_AUDIT),
    _fault(
        "DDP: a backward hook on rank 0",
        DDP,
        "--clip-outliers --only-rank 0",
        "straggler",
        "gradient.abs()",
        {_TAKE_AWAY: lambda job, match: DDP},
    ),
    _fault(
        "DDP: batches of unequal length",
        DDP.adding("--lengths grouped"),
        "--lengths mixed",
        "uneven_work",
        None,
        {"similar length": adding("--lengths grouped")},
    ),
    _fault(
        "DDP: torch.compile for each length",
        DDP.adding(f"{_GROWING} --steps 60 --compile dynamic"),
        "--compile static",
        "recompilation",
        "scores = model(clips)",
        {"dynamic=True": adding("--compile dynamic")},
    ),
    Case("DDP, accumulating and evaluating", DDP.adding(f"{_ACCUMULATING} --no-sync --evaluate-every 30")),
    Case("DDP, slow storage that workers hide", DDP.adding("--read-ms 1.2 --workers 2")),
    Case("DDP on two hosts", _DDP_IN_LAB),
    Case(
        "DDP: link of 300 Mbit/s",
        DDP.on_link(300),
        _DDP_IN_LAB,
        "link",
        remedies=LINK | {_EXCHANGE_SELDOM: _fewer_exchanges(1, "--no-sync")},
    ),
    Case(
        "DDP: accumulating without no_sync() at 600 Mbit/s",
        DDP.adding(_ACCUMULATING).on_link(600),
        _DDP_IN_LAB.adding(_ACCUMULATING),
        "link",
        remedies=LINK | {r"no_sync\(\)": adding("--no-sync"), _EXCHANGE_SELDOM: _fewer_exchanges(2, "--no-sync")},
    ),
    Case("FSDP", FSDP),
    _fault("FSDP: slow storage on rank 0", FSDP, "--read-ms 1 --only-rank 0", "input", _READ, WORKERS),
    Case("Lightning, accumulating and evaluating", LIGHTNING.adding(f"{_ACCUMULATING} --evaluate-every 30")),
    _fault(
        "Lightning: blocking logger",
        LIGHTNING.adding(f"{_ACCUMULATING} --evaluate-every 30"),
        "--log-ms 30",
        "user_code",
        _POST,
        LOG_IN_THREAD,
    ),
    Case("Trainer, evaluating", TRAINER.adding("--evaluate-every 30")),
    _fault(
        "Trainer: slow collator",
        TRAINER.adding("--evaluate-every 30"),
        "--fetch-ms 30",
        "input",
        "time.sleep(options.fetch_ms",
        WORKERS,
    ),
    Case("Horovod PyTorch, accumulating", HOROVOD_TORCH.adding(_ACCUMULATING)),
    _fault(
        "Horovod PyTorch: rank 0 checks its activations",
        HOROVOD_TORCH.adding(_ACCUMULATING),
        "--audit 3 --only-rank 0",
        "straggler",
        _AUDIT,
        _NO_AUDIT,
    ),
    Case("Horovod PyTorch on two hosts", _HOROVOD_IN_LAB),
    Case(
        "Horovod PyTorch: link of 250 Mbit/s",
        _HOROVOD_IN_LAB.on_link(250),
        _HOROVOD_IN_LAB,
        "link",
        remedies=LINK | {_EXCHANGE_SELDOM: _fewer_exchanges(1)},
    ),
    Case("Horovod tape, evaluating", TAPE.adding(f"{_GROWING} --signature --evaluate-every 30")),
    Case(
        "Horovod tape: a trace for each length",
        TAPE.adding(f"{_GROWING} --evaluate-every 30"),
        TAPE.adding(f"{_GROWING} --signature --evaluate-every 30"),
        "recompilation",
        line="loss = train_step(clips, labels)",
        remedies={"input_signature": adding("--signature")},
    ),
    Case("Horovod tape, slow storage that prefetching hides", TAPE.adding("--read-ms 0.7 --prefetch")),
    _fault("Horovod tape: slow storage on rank 1", TAPE, "--read-ms 1.6 --only-rank 1", "input", _READ, PREFETCH),
    Case("Horovod fit, evaluating", HOROVOD_FIT.adding("--evaluate-every 45")),
    _fault(
        "Horovod fit: blocking logger on rank 0",
        HOROVOD_FIT.adding("--evaluate-every 45"),
        "--log-ms 55 --only-rank 0",
        "user_code",
        _POST,
        LOG_IN_THREAD,
    ),
    Case("Keras", KERAS),
    _fault("Keras: saves at every step", KERAS, "--save-every 1", "checkpoint", "self.model.save(", SAVE_SELDOM),
    _fault("Keras: slow storage", KERAS, "--read-ms 0.8", "input", _READ, PREFETCH),
]
