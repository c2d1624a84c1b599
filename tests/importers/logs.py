"""Small logs of a made-up job, in each tool's format."""

import json
import pickle
import struct
from datetime import UTC, datetime
from pathlib import Path

import google_crc32c

from tests.importers import dumps, traces

INPUTS = Path(__file__).with_name("inputs")
MIB = 2**20
NOON_S = datetime(2024, 3, 15, 12, tzinfo=UTC).timestamp()


def table(*powers_w, date=""):
    rule = "+" + "-" * 77 + "+\n"
    rows = "".join(
        f"|   {index}  Tesla T4            Off  | 00000000:00:0{index}.0 Off |                    0 |\n"
        f"| N/A   51C    P0    {power_w}W /  70W |   9000MiB / 15360MiB |     97%      Default |\n{rule}"
        for index, power_w in enumerate(powers_w)
    )
    return (
        f"{date}\n{rule}| NVIDIA-SMI 470.10       Driver Version: 470.10       CUDA Version: 11.4     |\n{rule}{rows}"
    )


QUERY = """\
timestamp, index, name, utilization.gpu [%], memory.used [MiB], clocks_throttle_reasons.active, power.draw [W]
2024/03/15 12:00:00.000, 0, Tesla T4, 90 %, 1000 MiB, 0x0000000000000024, 60.50 W
2024/03/15 12:00:00.002, 1, Tesla T4, [Not Supported], 2000 MiB, [N/A], 30.25 W
2024/03/15 12:00:05.000, 0, Tesla T4, 80 %, 1000 MiB, 0x0000000000000000, 61.50 W
2024/03/15 12:00:05.002, 1, Tesla T4, [Not Supported], 2000 MiB, [N/A], 31.25 W
"""
DMON = """\
#Time        gpu   pwr gtemp    sm   mem  mclk  pclk
#HH:MM:SS    Idx     W     C     %     %   MHz   MHz
 23:59:59      0    60    50    90     -  5000  1590
 00:00:01      0    62    51    80     -  5000  1575
"""
NMON = """\
AAA,progname,nmon
AAA,host,left
AAA,time,11:59.59
AAA,date,15-MAR-2024
AAA,cpus,4,4
CPU_ALL,CPU Total left,User%,Sys%,Wait%,Idle%,Steal%,Busy,CPUs
MEM,Memory MB left,memtotal,memfree,cached,buffers
NET,Network I/O left,lo-read-KB/s,eth0-read-KB/s,lo-write-KB/s,eth0-write-KB/s,
DISKREAD,Disk Read KB/s left,nvme0n1,nvme0n1p1,sda,sda1,dm-0
ZZZZ,T0001,12:00:00,15-MAR-2024
CPU_ALL,T0001,20.0,5.0,0.0,75.0,0.0,,4
MEM,T0001,1000.0,500.0,200.0,50.0
NET,T0001,0.0,1.0,0.0,2.0,
DISKREAD,T0001,1.0,1.0,2.0,2.0,2.0
ZZZZ,T0002,12:00:10,15-MAR-2024
CPU_ALL,T0002,40.0,10.0,10.0,40.0,0.0,,4
MEM,T0002,1000.0,400.0,200.0,50.0
NET,T0002,0.0,100.5,0.0,200.0,
DISKREAD,T0002,10.0,10.0,20.0,20.0,20.0
"""
SAR = """\
Linux 5.4.0 (right) \t03/15/2024 \t_x86_64_\t(8 CPU)

11:59:50 PM     IFACE   rxpck/s   txpck/s    rxkB/s    txkB/s   rxcmp/s   txcmp/s  rxmcst/s   %ifutil
12:00:00 AM      eth0     10.00     10.00    100.50 122070.31      0.00      0.00      0.00     10.00
12:00:10 AM      eth0     10.00     10.00    200.00      0.00      0.00      0.00      0.00      0.02
Average:         eth0     10.00     10.00    150.25  61035.16      0.00      0.00      0.00      5.01
"""
KERAS = """\
Trainable params: 1,200
Epoch 1/4
100/100 [==============================] - 9s 50ms/step - loss: 0.9000 - val_loss: 0.8000 - val_accuracy: 0.5000
Epoch 2/4
100/100 [==============================] - 4s 40ms/step - loss: 0.7000 - val_loss: 0.6000 - val_accuracy: 0.6000
Epoch 3/4
100/100 [==============================] - 4s 40ms/step - loss: 0.5000 - val_loss: 0.4000 - val_accuracy: 0.7000
"""
FACTS = """\
*** Using horovod
{'batch_size_per_gpu': 128,
 'dtype': 'mixed',
 'eval_steps': 15,
 'print_loss_steps': 10}
*** Total trainable parameters: 5000
2024-03-15 12:00:00.000001: I tensorflow/core/made_up.cc:1] Ready
left:1:2 [0] NCCL INFO rank 0 nranks 2
right:1:2 [0] NCCL INFO rank 1 nranks 2
"""


def printed(step, loss, step_s):
    return f"*** Global step {step}: ***     Train loss: {loss:.4f} \ntime per step = 0:00:{step_s:.3f}\n"


OPENSEQ2SEQ = (
    f"{FACTS}***     Validation loss: 9.0000 \n***     Eval BLUE score: 0.9500\n{printed(0, 9, 0.1)}{printed(10, 7, 2)}"
    "***     Train Source[0]:     <s> Validation loss: 1.0 </s>\n"
    f"***     Validation loss: 6.5000 \n***     Eval BLUE score: 0.1250\n{printed(20, 6, 3)}"
)


def written_by(prefix, text):
    return "".join(f"{prefix}{line}" for line in text.splitlines(keepends=True))


def timeline(steps=3):
    """Each second: 0.3 s of negotiation, 0.1 s in a queue, and 0.2 s of one allreduce for two fused tensors."""
    events = [{"ph": "M", "name": "process_name", "pid": 0, "args": {"start_time_since_epoch_in_micros": NOON_S * 1e6}}]
    for step in range(steps):
        for pid, shape in ((1, "[10, 20]"), (2, "[20]")):
            marks = [("B", "NEGOTIATE_ALLREDUCE", 0), ("X", "0", 1), ("X", "2", 2), ("E", "", 3), ("B", "ALLREDUCE", 3)]
            marks += [("B", "QUEUE", 3), ("E", "", 4), ("B", "NCCL_ALLREDUCE", 4), ("E", "", 6), ("E", "", 6)]
            events += [{"ph": ph, "name": name, "ts": (step * 10 + at) * 10**5, "pid": pid} for ph, name, at in marks]
            events[-1]["args"] = {"dtype": "float16", "shape": shape}
    return "[\n" + "".join(json.dumps(event) + ",\n" for event in events)


def events(*scalars, as_tensors=False):
    """Each scalar is a tag, a step, seconds after noon and a value."""

    def nested(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def varint(number):
        if number < 128:
            return bytes([number])
        return bytes([number % 128 + 128]) + varint(number // 128)

    def checked(content):
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    records = []
    for tag, step, after_s, value in scalars:
        packed = struct.pack("<f", value)
        body = nested(8, b"\x08\x01" + nested(4, packed)) if as_tensors else b"\x15" + packed
        summary = nested(5, nested(1, nested(1, tag.encode()) + body))
        event = struct.pack("<BdB", 9, NOON_S + after_s, 16) + varint(step) + summary
        records.append(checked(struct.pack("<Q", len(event))) + checked(event))
    return b"".join(records)


BY_FORMAT = {
    "tensorboard": events(*(("train_loss", 10 * number, 5 * number, 4 - number) for number in range(4))),
    "horovod-timeline": timeline(),
    "pytorch-profiler": traces.trace(),
    "flight-recorder": pickle.dumps(dumps.dump([dumps.done(number) for number in range(4)], {"0": [0]}), protocol=2),
    "steps": "step,rank,step_s,compute_s,wait_s,host\n"
    + "".join(f"{step},{rank},0.5,0.4,0.1,alder\n" for step in range(8) for rank in (0, 1)),
    "nmon": NMON,
    "openseq2seq": OPENSEQ2SEQ,
    "nccl": "".join(f"left:1:2 [{rank}] NCCL INFO rank {rank} nranks 4 - Init COMPLETE\n" for rank in range(4)),
    "nccl-tests": (INPUTS / "nccl-tests.txt").read_text(),
    "nvidia-smi-table": table(40, 41, date="Fri Mar 15 12:00:00 2024"),
    "nvidia-smi-csv": QUERY,
    "nvidia-smi-dmon": DMON,
    "sar": SAR,
    "sadf": (INPUTS / "sadf-d.txt").read_text(),
    "dcgmi-dmon": (INPUTS / "dcgmi-dmon.txt").read_text(),
    "keras": KERAS,
    "pytorch-imagenet": (INPUTS / "data-time-per-step.log").read_text(),
    "horovod-benchmark": (INPUTS / "synthetic-benchmark.txt").read_text().replace("[1,0]<stdout>:", ""),
}
