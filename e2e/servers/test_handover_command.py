"""`zabra handover`, against real servers."""

import json

from support.servers.cli import zabra


def leader_seen_by(server):
    return json.loads(zabra(server, "status", "--json").stdout)["leader"]


def test_a_handover_returns_once_the_successor_leads(three):
    first = leader_seen_by(three[1])
    second = first % 3 + 1
    assert f"server {first} leads: run the command there".encode() in zabra(three[second], "handover", code=6).stderr
    assert b"server 7 is not a voter" in zabra(three[first], "handover", "--to=7", code=2).stderr

    for asked, previous in [(first, first), (first, second)]:
        result = json.loads(zabra(three[asked], "handover", f"--to={second}", "--json").stdout)
        assert result == {"leader": second, "previous": previous}

    assert json.loads(zabra(three[second], "handover", "--json").stdout)["leader"] not in (None, second)
