"""Real models, and the driver that times whynx beside its peers on them. Run `python -m benchmarks`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
