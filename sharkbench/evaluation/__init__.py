"""`evaluate`: every engine and precision on the user's own rows, and which of them to ship."""
