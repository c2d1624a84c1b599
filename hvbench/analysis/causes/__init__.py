"""The causes of slowness, and the verdict that names the dearest. `table.py` lists the causes."""
