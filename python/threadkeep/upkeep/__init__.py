"""Keeping a database small and whole: archiving, retention, backup, checking and statistics."""
