"""From what a user types, `NAME[:OPTION=VALUE,...][@WHERE]`, to the way to start that peer."""

from __future__ import annotations

import difflib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from whynx.diagnostics import Diagnostic, WhynxError
from whynx.diagnostics.codes.peers import ABSENT_PEER, UNKNOWN_PEER
from whynx.peers import npm

ENTRY_POINTS = "whynx.peers"
ADAPTERS = Path(__file__).with_name("adapters")
PIP_PACKAGES = {
    "onnxruntime": "onnxruntime",
    "reference": "onnx",
    "openvino": "openvino",
    "tvm": "apache-tvm",
}
NPM_PACKAGES = {"node": "onnxruntime-node", "web": "onnxruntime-web"}
_ALSO_NEEDED = {
    "node": ("install Node.js 18 or later",),
    "web": (
        "pip install playwright",
        "install Chromium (on Debian: apt install chromium), or set WHYNX_CHROMIUM to its path",
    ),
}
_SPELLING = re.compile(r"(?P<name>.+?\.py|[^:@]*)(?::(?P<options>[^@]*))?(?:@(?P<where>.+))?", re.DOTALL)


@dataclass(frozen=True)
class PeerSpec:
    label: str
    adapter: Path
    options: Mapping[str, str] = field(default_factory=dict)
    python: str = sys.executable
    install: tuple[str, ...] = ()  # what to do when it is absent

    @property
    def npm_package(self) -> Path | None:
        return Path(self.options["package"]) if self.adapter == ADAPTERS / "javascript.py" else None


def peer_names() -> list[str]:
    added = sorted(importlib.metadata.entry_points(group=ENTRY_POINTS).names)
    return list(dict.fromkeys([*PIP_PACKAGES, *NPM_PACKAGES, *added]))


def command_peer(command: str) -> PeerSpec:
    return PeerSpec("the command", ADAPTERS / "command.py", {"command": command})


def find_peer(text: str) -> PeerSpec:
    match = _SPELLING.fullmatch(text)
    if match is None:
        raise _unknown(f"{text!r} is not of the form NAME[:OPTION=VALUE,...][@WHERE]")
    name, where = match["name"], match["where"]
    pairs = [option.partition("=") for option in (match["options"] or "").split(",") if option]
    if bare := [key for key, equals, _ in pairs if not equals]:
        raise _unknown(
            f"the option {bare[0]!r} of {name} has no value", "write it as in onnxruntime:optimize=off"
        )
    options = {key: value for key, _, value in pairs}
    if name in NPM_PACKAGES:
        folder = npm.package_folder(NPM_PACKAGES[name], where)
        wanted = name if where is None else f"{name}@{where}"
        install = (f"whynx peers --install {wanted}", *_ALSO_NEEDED[name])
        return PeerSpec(
            text, ADAPTERS / "javascript.py", {**options, "package": str(folder)}, install=install
        )
    python = sys.executable if where is None else _python(name, where)
    if name in PIP_PACKAGES:
        pip = "pip" if where is None else f"{python} -m pip"
        return PeerSpec(
            text, ADAPTERS / f"{name}.py", options, python, (f"{pip} install {PIP_PACKAGES[name]}",)
        )
    label = Path(name).stem if name.endswith(".py") else text
    return PeerSpec(label, _added_adapter(name), options, python)


def _python(name: str, where: str) -> str:
    """The path stays unresolved: a virtual environment's Python is a link out of it."""
    path = os.path.expanduser(where)
    within = [os.path.join(path, "bin", "python"), os.path.join(path, "Scripts", "python.exe")]
    found = next(filter(None, map(shutil.which, [path, *within])), None)
    if found is None:
        raise Diagnostic(
            ABSENT_PEER,
            f"{where} is neither a Python nor a virtual environment",
            help=(f"install the version that you want in a virtual environment, and write {name}@FOLDER",),
        ).error()
    return os.path.abspath(found)


def _added_adapter(name: str) -> Path:
    if name.endswith(".py"):
        if not os.path.isfile(name):
            raise _unknown(f"there is no adapter file {name}")
        return Path(name).absolute()
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS, name=name):
        try:
            spec = importlib.util.find_spec(entry.module)
        except ImportError:
            spec = None
        if spec is None or spec.origin is None:
            headline = f"the peer {name} is registered as the module {entry.module}, which cannot be found"
            raise Diagnostic(ABSENT_PEER, headline).error()
        return Path(spec.origin)
    guesses = [f"did you mean {guess}?" for guess in difflib.get_close_matches(name, peer_names(), 1)]
    raise _unknown(f"there is no peer {name!r}: the peers are {', '.join(peer_names())}", *guesses)


def _unknown(headline: str, *help: str) -> WhynxError:
    return Diagnostic(UNKNOWN_PEER, headline, help=help).error()
