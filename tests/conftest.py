import os
import signal

import pytest

from tests.support.draws import reseed

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A shell's background jobs ignore Ctrl-C, and so would the tests that press it and their children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _same_draws():
    reseed()
