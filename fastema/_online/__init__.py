"""Operators a row at a time, for streams: a table from key to slot, with dense state."""
