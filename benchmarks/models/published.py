"""Models that their makers publish as ONNX."""

import shutil
from importlib.metadata import distribution
from pathlib import Path

from huggingface_hub import hf_hub_download


def download(path: Path, repository: str, file: str) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def from_package(path: Path, package: str, file: str) -> None:
    """Copy a model out of an installed package without importing the package."""
    shutil.copyfile(str(distribution(package).locate_file(file)), path)
