"""One module a command, named after it, with a click command called `command`.

`whynx --help` imports them all, so each imports the rest of whynx inside its function.
"""
