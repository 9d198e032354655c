"""The ways to use an operator. Nothing here does arithmetic, or knows one operator from another."""
