"""horovodrun as hvbench starts it: private on one host, with no secret in `ps`, and patient with a stop."""
