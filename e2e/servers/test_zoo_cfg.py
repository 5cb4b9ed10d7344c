"""Any zoo.cfg with which Apache starts means the same to Zabra, or is refused because it is unsafe or ambiguous.

Generated files are read by Apache's own parser, and by `zabra check`. `ZABRA_ZOO_CFG_FILES` sets their number.
"""

import ipaddress
import json
import os
import re
import subprocess
from collections import Counter

import pytest

from support.commands import run
from support.paths import E2E
from support.servers import pki, zoo_cfg_files
from support.servers.ensemble import java, zabra_binary

pytestmark = [pytest.mark.apache, pytest.mark.slow]

FILES = int(os.environ.get("ZABRA_ZOO_CFG_FILES", "600"))
LONGEST_TXN = 2047 << 20

# Every refusal of a file that Apache's parser accepts, and why it is right.
REFUSALS = {
    r"(init|sync)Limit: -\d+ is unsafe": "Apache starts, and fails on the negative timeout of each link",
    r"maxSessionTimeout: -?\d+ is unsafe": "Apache starts, and tells every client that its session has expired",
    r"tickTime: \"-\d+\" is not": "with both session bounds given, Apache's parser takes a tick that cannot work",
    r"enforce.auth.enabled: .* ambiguous": "the owner believes that clients must log in, and Apache lets all in",
    r"clientPort: is not set.* ambiguous": "a standalone server without a client port has no use",
    r"emulate353TTLNodes: .* unsafe": "such nodes would be taken for ephemerals",
    r"ssl(\.quorum)?\.(key|trust)Store.location: is not set": "Apache starts, and fails every handshake",
}


def deliberate_difference(key, apache, zabra, warnings):
    """Returns the name of the rule by which Zabra's setting may differ from Apache's, if there is one."""
    theirs, ours = apache[key], zabra[key]

    def is_warned(start):
        return any(f": {start}" in warning for warning in warnings)

    port = key.removesuffix("Address")
    rules = {
        "without snapCount, snapshots follow the log's size": key == "snapCount" and (theirs, ours) == (100000, None),
        "without its key, the directory's origin decides on purging": key == "autopurge" and ours is None,
        "both mean no limit": key == "maxClientCnxns" and theirs < 0 and ours == 0,
        "both grant every timeout": key == "minSessionTimeout" and theirs <= 0 and ours == 1,
        "a prefixed key is obeyed, with a warning": is_warned(f"zookeeper.{key}: Zabra obeys it"),
        "port 0 beside another port is closed, as in 3.8": ours is None and is_warned(f"{port}: 0 leaves the port"),
        "an HTTP port that its owner believes to be closed is closed, with a warning": key == "admin.serverPort"
        and ours is None
        and is_warned("admin.enableServer"),
        # In zoo.cfg Apache ignores the line, so the default is what it runs with there.
        "an option that cannot work gives the default": key.startswith(("jute.maxbuffer", "znode."))
        and theirs < (45 if key == "jute.maxbuffer" else 1)
        and is_warned(key),
        "the extra size follows such a default": key == "jute.maxbuffer.extrasize"
        and apache["jute.maxbuffer"] < 45
        and ours == zabra["jute.maxbuffer"],
        "a transaction ends a mebibyte short of Java's longest array": key.startswith("jute.")
        and apache["jute.maxbuffer"] + apache["jute.maxbuffer.extrasize"] > LONGEST_TXN
        and zabra["jute.maxbuffer"] + zabra["jute.maxbuffer.extrasize"] == LONGEST_TXN,
    }
    return next((name for name, holds in rules.items() if holds), None)


def in_apaches_terms(settings):
    """Zabra's settings, with addresses as Java prints them."""
    hosts = {key: settings[key] for key in ("clientPortAddress", "secureClientPortAddress") if settings[key]}
    on_all = (settings["quorumAddress"] or "").startswith("0.0.0.0:")
    return (
        settings
        | {key: str(ipaddress.ip_address(host)) for key, host in hosts.items()}
        | {"quorumListenOnAllIPs": on_all}
    )


def test_generated_files_mean_the_same_or_are_refused_for_a_listed_reason(tmp_path):
    authority = pki.self_signed(tmp_path, "authority")
    own = pki.issue(authority, "server", ",".join(f"IP:127.0.0.{myid}" for myid in range(1, 6)))
    stores = pki.settings("ssl", own, authority) | pki.settings("ssl.quorum", own, authority)
    paths = [zoo_cfg_files.write(seed, tmp_path / str(seed), stores) for seed in range(FILES)]
    # With a file of hosts, Java asks no name server.
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n")
    options = [f"-Djdk.net.hosts.file={tmp_path / 'hosts'}", "-Dorg.slf4j.simpleLogger.defaultLogLevel=off"]
    read_by_apache = run(*java(), *options, E2E / "support/servers/clients/ReadZooCfg.java", *paths, timeout=900)

    tally = Counter()
    faults = []
    for path, line in zip(paths, read_by_apache.splitlines(), strict=True):
        apache = json.loads(line)
        checked = subprocess.run([zabra_binary(), "check", "--json", path], capture_output=True, timeout=120)
        assert checked.returncode in (0, 6), (path, checked.stderr)
        report = json.loads(checked.stdout)
        if "failure" in apache:
            tally["Apache does not start"] += 1
        elif not report["canSwap"]:
            tally["refused"] += 1
            unlisted = [error for error in report["errors"] if not any(re.search(known, error) for known in REFUSALS)]
            faults += unlisted
        else:
            tally["compared"] += 1
            zabra = in_apaches_terms(report["settings"])
            for key in (key for key in apache if apache[key] != zabra[key]):
                if rule := deliberate_difference(key, apache, zabra, report["warnings"]):
                    tally[rule] += 1
                else:
                    faults.append(f"{path}: {key} is {apache[key]!r} to Apache, and {zabra[key]!r} to Zabra")
    print(*(f"{count:5} {name}" for name, count in tally.most_common()), sep="\n")
    assert not faults, "\n".join(faults)
    assert tally["compared"] > FILES / 2, "most files must be good, or the comparison shows little"
