"""The bad days of the tests, on Zabra and on Apache. Prints the table of docs/overload.md."""

import struct
from collections.abc import Callable, Iterator, Mapping

from servers import bad_days
from servers.bystanders import Harm
from servers.ensemble import Ensemble, Kind

from .rig import unstarted

Day = Callable[[Ensemble], Harm]
DAYS: Mapping[Day, Mapping[str, str]] = {
    bad_days.herd_lists_many_children: {},
    bad_days.herd_reads_a_long_value: {},
    bad_days.leaders_disk_stalls: {},
    bad_days.slow_follower_returns: {},
    bad_days.follower_pauses: {},
    bad_days.most_values_are_deleted: {},
    bad_days.clients_ping_late: {},
    bad_days.listings_between_writes: {},
    bad_days.short_ttl_beside_many: bad_days.TTL_SETTINGS,
    bad_days.many_tls_handshakes: {},
    bad_days.ephemerals_expire: {},
}


def describe(harm: Harm) -> str:
    waits = f"{harm.longest_read * 1000:.0f} / {harm.longest_write * 1000:.0f}" if harm.longest_read else ""
    losses = {"elections": harm.elections, "bystanders expired": harm.expired, "bystanders cut off": harm.cut_off}
    figures = [f"{value:.4g} {name}" for name, value in (losses | harm.figures).items() if value]
    return f"{waits} | {'; '.join(figures)}"


def outcome(day: Day, kind: Kind) -> str:
    with unstarted(kind, settings=DAYS[day]) as ensemble:
        try:
            return describe(day(ensemble))
        except (AssertionError, EOFError, OSError, struct.error) as failure:
            return f" | does not get through: {type(failure).__name__}"


def beside_apache() -> Iterator[str]:
    for day in DAYS:
        yield f"| {day.__doc__} | {outcome(day, 'zabra')} | {outcome(day, 'apache')} |"
