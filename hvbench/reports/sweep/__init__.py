"""The report on a sweep, or on a folder of them."""
