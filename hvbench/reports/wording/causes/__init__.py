"""The words for each cause, one file each. `table.py` chooses them by the type of a finding's facts."""
