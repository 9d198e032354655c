"""The operators: one definition for each, in a file for its family."""
