"""The report on one run: its outline, its picture, its tables and its plots."""
