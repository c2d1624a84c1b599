"""Made-up traces of PyTorch's profiler. A step's parts are a name, a start and an end, in milliseconds."""

import json

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
ALLREDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
SEND = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
BUSY = [("gemm", 2, 60), ("relu", 50, 90), (ALLREDUCE, 80, 98)]
OLD_NAMES = {"kernel": "Kernel", "user_annotation": "Operator", "cpu_op": "Operator"}
START_US = 1_700_000_000_000_000


def trace(gpu=BUSY, host=((LOADER, 0, 1),), steps=range(5, 8), rank=0, size=1, marks=True, per_ms=1000, names=None):
    """Steps of 100 ms. `rank=None` leaves out what the trace says of its job."""
    events = []

    def add(category, name, start_ms, end_ms):
        times = {"ts": START_US * per_ms // 1000 + start_ms * per_ms, "dur": (end_ms - start_ms) * per_ms}
        events.append({"ph": "X", "cat": (names or {}).get(category, category), "name": name, "pid": 0} | times)

    for place, step in enumerate(steps):
        if marks:
            add("user_annotation", f"ProfilerStep#{step}", 100 * place, 100 * place + 100)
            add("gpu_user_annotation", f"ProfilerStep#{step}", 100 * place + 7, 100 * place + 50)
        for name, start_ms, end_ms in host:
            category = "cpu_op" if name.startswith("aten::") else "user_annotation"
            add(category, name, 100 * place + start_ms, 100 * place + end_ms)
    for place, _ in enumerate(steps):
        for name, start_ms, end_ms in gpu:
            add("kernel", name, 100 * place + start_ms, 100 * place + end_ms)
    facts = {"schemaVersion": 1}
    if rank is not None:
        facts["distributedInfo"] = {"backend": "nccl" if gpu else "gloo", "rank": rank, "world_size": size}
    return json.dumps(facts | {"traceEvents": events}).replace("}, {", "},\n{") + "\n"
