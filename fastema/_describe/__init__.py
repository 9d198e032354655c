"""The terms in which an operator is described, and the registry of all operators."""
