"""What hvbench writes for a user: files that must not replace the user's, and streams that may be lost."""
