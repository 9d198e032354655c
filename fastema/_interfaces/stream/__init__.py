"""What streams remember, how an update moves that on, and how it is saved."""
