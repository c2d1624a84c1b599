"""One reader for each format that can be imported. `table.py` lists them."""
