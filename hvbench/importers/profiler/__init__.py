"""From the events in a trace of PyTorch's profiler to the steps of its rank."""
