"""The output of nccl-tests: the ranks, their hosts, and the bus bandwidth that they reached."""

from hvbench import units
from hvbench.importers.capture import Capture
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.job_messages import ranks_summary
from hvbench.importers.parsing.nccl_tests import ALLREDUCE, Table, main_table, read_tables, recognises
from hvbench.importers.source import Source

# A smaller message spends much of its time in latency, so gradients would travel faster than it does.
_LARGE_MESSAGE_BYTES = 4_000_000


def read(source: Source, options: Options) -> Capture:
    tables = read_tables(source)
    table = main_table(tables)
    capture = Capture(
        ranks=table.ranks, rank_hosts=table.rank_hosts, collectives="nccl", on_gpus=True, is_benchmark=True
    )
    if table.gpu_name:
        capture.config["import.gpu_name"] = table.gpu_name
    objection = _why_no_rate_for_gradients(table)
    if objection:
        capture.notes.append(objection)
    else:
        capture.allreduce_bytes_per_s = table.largest.bus_bytes_per_s
    if len(tables) > 1:
        capture.notes.append(f"Of its {len(tables)} tables, the last allreduce with the most ranks counts.")
    if not capture.rank_hosts:
        capture.notes.append("It does not list all of its ranks, so their hosts are not known.")
    capture.summary = _summary(table, capture)
    return capture


def _why_no_rate_for_gradients(table: Table) -> str | None:
    if not table.is_allreduce:
        return "It times no allreduce, so its bandwidth is not taken for that of the gradients. Run all_reduce_perf."
    if table.is_split:
        return f"Its ranks ran in {len(table.groups)} groups, so its bandwidth is not taken for that of the whole job."
    if table.ranks == 1:
        return "A single rank sends nothing. Build nccl-tests with MPI=1 and start it with mpirun, or give -g."
    if table.largest.size_bytes < _LARGE_MESSAGE_BYTES:
        return "Its messages are too small to show the bandwidth that gradients get. Run it with -e 256M."
    return None


def _summary(table: Table, capture: Capture) -> str:
    collective = ALLREDUCE if table.is_allreduce else table.program or "a collective"
    if capture.ranks:
        collective += f" of {ranks_summary(capture)}"
    size_bytes, bytes_per_s = table.largest
    rate = f"{units.size(bytes_per_s)}/s ({units.bit_rate(bytes_per_s)})"
    return f"{collective}, with a bus bandwidth of {rate} for {units.size(size_bytes)}"


FORMAT = Format(kind="nccl-tests", description="the output of nccl-tests", recognises=recognises, read=read)
