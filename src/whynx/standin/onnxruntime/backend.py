from whynx.backend import *  # noqa: F403
