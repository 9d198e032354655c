"""From what users hold to plain numbers: values, keys, times and the order of rows."""
