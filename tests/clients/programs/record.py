"""record.py CLIENT OUT.npz: save what a client's program returns, and which runtime it had."""

import importlib
import sys

import numpy as np
import onnxruntime

program = importlib.import_module(f"use_{sys.argv[1]}")

if __name__ == "__main__":
    np.savez(
        sys.argv[2], runtime=onnxruntime.InferenceSession.__module__.partition(".")[0], **program.results()
    )
