"""Made-up dumps of PyTorch's flight recorder."""

import json
import pickle

FRAMES = [
    {"name": "all_reduce", "filename": "/env/lib/python3.12/site-packages/torch/distributed/c10d.py", "line": 2806},
    {"name": "train", "filename": "/job/train.py", "line": 41},
]


def entry(number, name="all_reduce", group="0", state="scheduled", size=1024):
    is_p2p = name.startswith(("send", "recv"))
    return {
        "pg_id": int(group),
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "collective_seq_id": 0 if is_p2p else number,
        "p2p_seq_id": number if is_p2p else 0,
        "is_p2p": is_p2p,
        "profiling_name": f"nccl:{name}",
        "state": state,
        "retired": state == "completed",
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "frames": FRAMES,
    }


def done(number, *arguments, **options):
    return entry(number, *arguments, state="completed", **options)


def gloo(number, name="all_reduce", group="0", retired=True):
    """Gloo never changes an entry's state, and retires it when it has finished or failed."""
    return entry(number, name, group) | {"profiling_name": f"gloo:{name}", "retired": retired}


def dump(entries, groups):
    config = {name: {"name": name, "desc": "undefined", "ranks": str(ranks)} for name, ranks in groups.items()}
    return {"version": "2.9", "pg_config": config, "pg_status": {}, "entries": entries}


def write_job(folder, entries_by_rank, groups=None, as_json=False):
    """A rank whose entries are None leaves no dump."""
    folder.mkdir()
    groups = {"0": list(range(len(entries_by_rank)))} | (groups or {})
    for rank, entries in enumerate(entries_by_rank):
        if entries is not None:
            content = dump(entries, {name: ranks for name, ranks in groups.items() if rank in ranks})
            saved = json.dumps(content).encode() if as_json else pickle.dumps(content, protocol=2)
            (folder / f"nccl_trace_rank_{rank}").write_bytes(saved)
    return folder
