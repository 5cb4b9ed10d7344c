"""Runs the benchmark, or the parts of it that are named."""

import argparse

from . import at_rest, bad_days, compare, failover, growth, instructions, top

DEFAULT = [compare.floor, compare.small_tree, compare.million_nodes]
PARTS = {part.__name__: [part] for part in DEFAULT} | {
    "growth": [growth.nodes, growth.watches, growth.sessions, growth.catch_up, growth.cores],
    "bad_days": [bad_days.beside_apache],
    "failover": [failover.stalls],
    "instructions": [instructions.for_each_request],
    "top": [top.at_full_speed],
    "operator": [at_rest.operator],
}

parser = argparse.ArgumentParser(prog="python -m benchmark", description=__doc__)
parser.add_argument("part", nargs="?", choices=PARTS)
for part in PARTS.get(parser.parse_args().part, DEFAULT):
    for line in part():
        print(line, flush=True)
