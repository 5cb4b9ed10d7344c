"""Seeded zoo.cfg files, with the values and the syntax that people use, and with their mistakes.

Every host in them is loopback.
"""

from collections.abc import Mapping
from pathlib import Path
from random import Random

SWITCHES = ["true", "false", "true", "TRUE", "False", "yes", "no", "on", "0", "1", "", "true # on"]
STRICT_SWITCHES = ["true", "false"] * 4 + ["TRUE", "False", "yes"]
ODD_NUMBERS = ["0", "-1", "-7", "1", "+40", "0100", "09", "0x800", "#fFf", "2147483647", "4294967296", "4M", ""]
LIMITS = ["10", "5", "1", "010", "+3", "2000000", "0", "-1"]
HOSTS = ["127.0.0.1", "127.0.0.2", "0.0.0.0", ""]
CHOICES = {
    "tickTime": ["2000", "500", "1", "9", "+300", "0200", "7200000", "100000000", "0", "-5", "0x10", "2s"],
    "initLimit": LIMITS,
    "syncLimit": LIMITS,
    "minSessionTimeout": ["-1", "0", "-9", "1", "4000", "04000"],
    "maxSessionTimeout": ["-1", "0", "-3", "60000", "90000", "2147483647"],
    "maxClientCnxns": ["0", "-1", "100", "0100", "+5", "2147483647", "0x10"],
    "autopurge.snapRetainCount": ["-1", "0", "2", "3", "010", "2147483647"],
    "autopurge.purgeInterval": ["-1", "0", "1", "024"],
    "electionAlg": ["3", "3", "03", "+3", "0"],
    "peerType": ["observer", "Participant", "OBSERVER"],
    "clientPort": ["2181", "02181", "+2181", "0", "2182", "65536"],
    "clientPortAddress": HOSTS,
    "secureClientPort": ["2281", "2281", "0"],
    "standaloneEnabled": STRICT_SWITCHES,
    "reconfigEnabled": STRICT_SWITCHES,
    "localSessionsEnabled": STRICT_SWITCHES,
    "quorumListenOnAllIPs": STRICT_SWITCHES,
    "sslQuorum": STRICT_SWITCHES,
    "portUnification": STRICT_SWITCHES,
    "maxCnxns": ODD_NUMBERS,
    "snapCount": ODD_NUMBERS,
    "jute.maxbuffer": ["4194304", "0x400000", "1073741824", "020000000", *ODD_NUMBERS],
    "jute.maxbuffer.extrasize": ODD_NUMBERS,
    "znode.container.checkIntervalMs": ODD_NUMBERS,
    "znode.container.maxNeverUsedIntervalMs": ODD_NUMBERS,
    "admin.serverPort": ["9090", "09090", "0x2382", "017621", "0", "http", ""],
    "admin.enableServer": SWITCHES,
    "extendedTypesEnabled": SWITCHES,
    "enforceQuota": SWITCHES,
    "readonlymode.enabled": SWITCHES,
    "allowSaslFailedClients": SWITCHES,
    "enforce.auth.enabled": SWITCHES,
    "client.portUnification": SWITCHES,
    "db.autocreate": SWITCHES,
    "emulate353TTLNodes": ["false", "off", "true"],
    "multiAddress.enabled": ["false", "FALSE", "true"],
    "leaderServes": ["yes", "no"],
    "zookeeper.maxCnxns": ["77"],
    "zookeeper.skipACL": ["yes"],
    "zookeeper.server.principal": ["zookeeper/localhost"],
    "maxclientcnxns": ["1"],
    "my key": ["C:\\\\data", "\\ud83d\\ude00"],
}
# The first of these is the usual form. Each is filled in with a host and three ports.
MEMBERS = [
    "{0}:{1}:{2}",
    "{0}:{1}:{2}:participant",
    "{0}:{1}:{2}:Observer",
    "{0}:{1}:{2};",
    "{0}:{1}:{2}:",
    "{0}:{1}:{2}|",
    "{0}:{1}:{2};{3}",
    "{0}:{1}:{2}:PARTICIPANT;{0}:{3}",
    "{0}:0{1}:+{2};0.0.0.0:{3}",
]
COMMENTS = ["", "  ", "# a note", "! a note", "  # C:\\users\\zk", "# caf\xe9", "#tickTime=1 \\"]


def write(seed: int, home: Path, stores: Mapping[str, str]) -> Path:
    """Writes a zoo.cfg and the files that it names into the new directory `home`. `stores` are its lines for TLS."""
    random = Random(seed)
    data = home / "data"
    data.mkdir(parents=True)
    lines = [("dataDir", str(data)), ("initLimit", "10"), ("syncLimit", "5"), ("enforce.auth.schemes", "digest, ip")]
    if random.random() < 0.9:
        lines.append(("clientPort", "2181"))
    if random.random() < 0.9:
        lines += stores.items()
    if random.random() < 0.3:
        lines.append(("dataLogDir", str(home / random.choice(["log", "a b", "caf\xe9", "caf\\u00e9", "a=b#c"]))))

    members = _members(random)
    (data / "myid").write_text(f"{random.randint(1, max(len(members), 1))}\n")
    if members and random.random() < 0.3:
        dynamic = home / random.choice(["zoo.cfg.dynamic", "zoo.cfg.dynamic.10000001f", "members", "members.2b"])
        dynamic.write_bytes(_render(random, members))
        lines.append(("dynamicConfigFile", str(dynamic)))
    else:
        lines += members
    random.shuffle(lines)
    # These come last, so they replace the lines above, and sometimes each other.
    lines += [(key, random.choice(CHOICES[key])) for key in random.choices(list(CHOICES), k=random.randint(1, 7))]
    (home / "zoo.cfg").write_bytes(_render(random, lines))
    return home / "zoo.cfg"


def _members(random: Random) -> list[tuple[str, str]]:
    members = []
    for myid in range(1, random.choice([0, 0, 1, 2, 3, 3, 5]) + 1):
        form = random.choice(MEMBERS[:1] * 3 + MEMBERS)
        members.append((f"server.{myid}", form.format(f"127.0.0.{myid}", 2888, 3888, 2181)))
    return members


def _render(random: Random, lines: list[tuple[str, str]]) -> bytes:
    end = random.choice(["\n", "\n", "\r\n", "\r"])
    text = ""
    for key, value in lines:
        if random.random() < 0.15:
            text += random.choice(COMMENTS) + end
        if "\\" not in value and random.random() < 0.1:
            cut = random.randint(0, len(value))
            value = value[:cut] + "\\" + end + "    " + value[cut:].replace(" ", "\\ ")
        elif random.random() < 0.1:
            value = value.replace(":", "\\:").replace("1", "\\u0031")
        separator = random.choice(["="] * 6 + [" = ", ":", " : ", " ", "\t"])
        # Apache trims every value but a member's.
        blanks = "" if key.startswith("server.") else random.choice(["", "", "", " \t"])
        text += random.choice(["", "", "", "  "]) + key + separator + value + blanks + end
    return (text.removesuffix(end) + random.choice([end, end, "", "\\"])).encode("latin-1")
