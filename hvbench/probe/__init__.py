"""What `hvbench monitor` loads into a job's own Python, to find its steps and their phases.

This package imports only the standard library and itself, and runs on Python 3.8. In the job it goes by another name,
so that it needs no hvbench there and meets none: all its imports of itself are relative.
"""
