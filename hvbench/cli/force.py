"""The option of every command that writes through `hvbench.outputs.user_files`."""

from typing import Annotated

import typer

Force = Annotated[
    bool, typer.Option("--force", help="Replace a file or link that hvbench did not write. Never an input.")
]
