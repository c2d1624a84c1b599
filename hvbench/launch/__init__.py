"""Starting and supervising jobs.

`python -m hvbench.launch` is horovodrun as hvbench starts it: a job on one host stays on loopback, `ps` shows no
secret, and ranks get the time to save when they are stopped. `python -m hvbench.launch.user_command` starts a user's
shell command in the same way, without Horovod.
"""
