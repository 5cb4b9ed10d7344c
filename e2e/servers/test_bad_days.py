"""No load costs an election, a healthy session or the process. The loads are in support/servers/bad_days.py."""

import pytest

from support.servers import bad_days


@pytest.mark.parametrize("day", [bad_days.herd_lists_many_children, bad_days.herd_reads_a_long_value])
def test_a_herd_of_readers_costs_little_memory(make_fast, day):
    impact = day(make_fast())
    print(impact)
    assert impact.is_harmless() and impact.figures["of the herd cut off"] == 0
    assert impact.figures["MiB more"] < 64


def test_a_leader_whose_disk_stalls_goes_on_committing(make_fast):
    # At syncLimit the leader hands over. Twelve seconds leave a busy machine room after the stall of nine.
    impact = bad_days.leaders_disk_stalls(make_fast(syncLimit="6"))
    print(impact)
    assert impact.is_harmless()
    assert impact.figures["writes in its last second"] > 0


def test_a_follower_with_a_slow_disk_returns_without_a_snapshot(make_fast):
    impact = bad_days.slow_follower_returns(make_fast())
    print(impact)
    assert impact.is_harmless() and impact.figures["snapshots"] == 0


def test_a_paused_follower_keeps_its_clients_and_needs_no_snapshot(make_fast):
    impact = bad_days.follower_pauses(make_fast())
    print(impact)
    assert impact.is_harmless()
    assert (impact.figures["snapshots"], impact.figures["of its clients cut off"]) == (0, 0)


@pytest.mark.parametrize("sessions", [1, pytest.param(25, marks=pytest.mark.slow)])
def test_millions_of_ephemerals_expire(make_fast, sessions):
    impact = bad_days.ephemerals_expire(make_fast(), sessions)
    print(impact)
    assert impact.is_harmless()


@pytest.mark.parametrize("keep_every, mebibytes_left", [pytest.param(100, 4, marks=pytest.mark.slow), (100_000, 0)])
def test_memory_follows_the_data_down(make_fast, keep_every, mebibytes_left):
    impact = bad_days.most_values_are_deleted(make_fast(), keep_every)
    print(impact)
    assert impact.is_harmless()
    assert impact.figures["MiB resident"] < 2 * mebibytes_left + 64


def test_clients_that_ping_late_stay_connected(make_fast):
    impact = bad_days.clients_ping_late(make_fast())
    assert impact.is_harmless() and impact.figures["of them cut off"] == 0


def test_long_listings_between_two_writes_are_answered(make_fast):
    assert bad_days.listings_between_writes(make_fast()).figures["replies missing"] == 0


def test_a_short_ttl_does_not_wait_for_the_leader_to_have_other_work(make_fast):
    impact = bad_days.short_ttl_beside_many(make_fast(**bad_days.TTL_SETTINGS))
    print(impact)
    assert impact.figures["times it outlives a 4 s session"] == 0


def test_a_probe_overtakes_tls_handshakes(make_fast):
    impact = bad_days.many_tls_handshakes(make_fast())
    print(impact)
    assert impact.is_harmless() and impact.figures["handshakes before it"] < 1000
