"""What an administrator or the operator does to an ensemble, and what they look at afterwards."""

from collections.abc import Callable
from typing import Any

from ..waiting import eventually
from .cli import zabra
from .ensemble import Ensemble, Kind, Server

# The settings with which the operator runs a server.
MANAGED = {"zabra.ensembleId": "new", "standaloneEnabled": "false", "reconfigEnabled": "true"}


def start_empty_voters(make: Callable[..., Ensemble], voters: int = 3, kind: Kind = "zabra") -> Ensemble:
    """Starts voters as the operator does. They stay empty until they are bootstrapped or restored."""
    ensemble = make(*[kind] * voters, **MANAGED)
    for server in ensemble.servers:
        server.start()
    eventually(lambda: all(server.role() == "empty" for server in ensemble.servers))
    return ensemble


def bootstrap(ensemble: Ensemble) -> Server:
    """Starts empty voters, and bootstraps them as the operator does. Returns the leader."""
    for server in ensemble.servers:
        server.start()
    eventually(lambda: all(server.role() == "empty" for server in ensemble.servers))
    for server in ensemble.servers:
        server.http("/found", {"volumeId": server.status()["volumeId"]})
    return ensemble.leader()


def change_members(ensemble: Ensemble, change: dict[str, Any], voters: list[int]) -> None:
    """Asks the leader for the change, again and again, until it has committed a membership with these voters."""

    def is_done() -> bool:
        for server in ensemble.running():
            status = server.status()
            if status.get("role") == "leader":
                if status["voters"] == voters:
                    return not status["reconfiguring"]
                server.http("/members", {"fromVersion": status["membershipVersion"], "change": change})
        return False

    eventually(is_done)


def hand_over(leader: Server, successor: Server) -> None:
    """Asks the leader to hand over until the successor leads. A leader gives up on a successor that is slow."""
    request = {"epoch": leader.status()["epoch"], "successor": successor.myid}
    assert leader.http("/handover", request)[0] == 204

    def is_done() -> bool:
        if successor.role() == "leader":
            return True
        leader.http("/handover", request)
        return False

    eventually(is_done)


def restore_on_a_majority(ensemble: Ensemble, backup: bytes) -> None:
    """Makes servers 1 and 2 serve the backup. Server 3 is left stopped, with all of its data."""
    ensemble.stop()
    for server in ensemble.servers[:2]:
        server.wipe()
    zabra(ensemble[1], "restore", "--offline", stdin=backup)
    ensemble[1].start()
    if "reconfigEnabled" in ensemble.settings:
        ensemble.leader()
        ensemble[2].start()
        eventually(lambda: ensemble[2].role() == "standby")
        change_members(ensemble, {"add": {"id": 2, "address": ensemble[2].member}}, [1, 2])
    else:
        (ensemble[2].data / "initialize").touch()
        ensemble[2].start()
    ensemble.leader()


def obstacle(server: Server) -> dict[str, str]:
    """Why the server stays out of the ensemble. Empty if the server reports no obstacle."""
    return dict(server.status().get("obstacle", {}))


def await_verdict(server: Server, *reasons: str) -> str | None:
    """Waits until the server serves, or stays out for one of the reasons. Returns its mode if it serves."""
    verdict = eventually(lambda: server.mode() or obstacle(server).get("reason") in reasons)
    return verdict if isinstance(verdict, str) else None
