"""`hvbench monitor`: watching a command that knows nothing of hvbench.

The probe in each rank reports to its host's agent. The agents report to the leader, which is the `monitor` that holds
the run directory. The leader writes the manifest and raises the alerts.
"""
