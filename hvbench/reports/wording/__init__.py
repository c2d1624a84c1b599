"""Findings in words. Analysis gives typed facts, and every sentence about them is made here."""
