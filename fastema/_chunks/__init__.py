"""Averages over rows that are cut into chunks, each of which is read on its own.

A module here has steps of two sorts. Those that take a chunk's `Rows` can all run at once; those
that join their small summaries run in order. Nothing here knows who schedules them.
"""
