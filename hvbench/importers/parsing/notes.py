"""Notes that several readers give."""

from hvbench import units


def uneven_notes(line_count: int) -> list[str]:
    """The note on lines that had too few or too many cells, if there were any."""
    if line_count == 0:
        return []
    return [f"Left out {units.counted(line_count, 'line')} whose columns are not the header's."]
