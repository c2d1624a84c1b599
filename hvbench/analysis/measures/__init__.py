"""What a run's tables say about its time, its network and its hardware, before any judgement."""
