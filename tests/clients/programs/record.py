"""record.py CLIENT OUT.npz: save what a client's program returns, and which runtime it had."""

import importlib
import sys
import warnings

import numpy as np
import onnxruntime

warnings.filterwarnings("error", r"\[W09")  # a bug in whynx must not hide behind its interpreter
program = importlib.import_module(f"use_{sys.argv[1]}")

if __name__ == "__main__":
    np.savez(
        sys.argv[2], runtime=onnxruntime.InferenceSession.__module__.partition(".")[0], **program.results()
    )
