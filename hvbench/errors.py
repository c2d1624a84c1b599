"""The errors that end a command with one message and no traceback."""

DIVERGED = "Training diverged"
"""How the message of such a run begins."""


class UserError(Exception):
    """Something the user can fix. The message names the cause and the fix; the command exits with status 2."""

    exit_status = 2


class RunFailed(UserError):
    """The command was right, and the work failed for a known reason."""

    exit_status = 1


class Diverged(RunFailed):
    """Training ended because its gradients or its loss were no longer finite, or had blown up."""


class ContactLost(RunFailed):
    """Another rank failed, or the way to it did. An elastic job goes on."""


def explain(error: Exception) -> str:
    """An error's message for the user. For the operating system's refusals, such as a full disk, it names the file."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
