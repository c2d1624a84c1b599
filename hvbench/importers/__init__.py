"""Other tools' logs into a run directory.

A reader in `formats` turns a `Source` into a `Capture`, with help from `parsing`. `assembly` makes one launch of all
the captures.
"""
