"""One library function for each command, each in its own module."""
