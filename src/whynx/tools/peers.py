"""`whynx peers`: which other runtimes can be used."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from whynx.diagnostics import Diagnostic, WhynxError
from whynx.diagnostics.codes.peers import UNKNOWN_PEER
from whynx.peers import Peer, find_peer, npm, peer_names
from whynx.peers.catalogue import NPM_PACKAGES


@dataclass(frozen=True)
class PeerStatus:
    name: str
    usable: bool
    version: str = ""
    module: str = ""
    problem: str = ""
    help: tuple[str, ...] = ()


def list_peers(names: Sequence[str] = ()) -> list[PeerStatus]:
    """Starts each peer to ask it. By default, all that are known or installed."""
    versions = (
        f"{name}@{v}" for name, package in NPM_PACKAGES.items() for v in npm.installed_versions(package)
    )
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_status, names or [*peer_names(), *versions]))


def install_peer(name: str) -> None:
    """Download the npm package of `node` or `web`, as in `web@1.17.1`."""
    bare, _, version = name.partition("@")
    if bare not in NPM_PACKAGES:
        raise Diagnostic(
            UNKNOWN_PEER, f"only node and web come from npm, not {bare}", help=find_peer(name).install
        ).error()
    npm.install(NPM_PACKAGES[bare], version or None)


def _status(name: str) -> PeerStatus:
    try:
        with Peer(find_peer(name)) as peer:
            peer.start()
            return PeerStatus(name, True, peer.version, peer.module)
    except WhynxError as error:
        if error.diagnostic.code == UNKNOWN_PEER:
            raise
        return PeerStatus(name, False, problem=error.diagnostic.headline, help=error.diagnostic.help)
