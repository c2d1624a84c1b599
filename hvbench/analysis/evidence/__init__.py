"""What verdicts rest on, step by step, so that any stretch of a run can be judged like the whole."""
