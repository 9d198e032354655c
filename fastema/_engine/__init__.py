"""Runs any operator over rows in memory, on all threads."""
