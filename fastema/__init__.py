"""Fast, accurate moving averages."""

from fastema._engine.threads import get_num_threads, set_num_threads

__all__ = ["get_num_threads", "set_num_threads"]
