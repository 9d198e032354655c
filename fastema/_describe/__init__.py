"""Checks the arguments of an average and turns them into a `Request` for the engine."""
