"""The recurrences of exponential smoothing, one to a file. `base` says what each provides."""
