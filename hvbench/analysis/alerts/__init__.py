"""What went wrong in a run, which a reader must learn before anything about speed."""
