"""Servers reach one another only through proxies, as under a service mesh."""

import pytest

from .history import watching
from .kube import eventually
from .load import writing
from .mesh import intercepted


@pytest.mark.slow
def test_an_ensemble_is_founded_and_rolled_behind_proxies_that_start_late(ensemble):
    with intercepted(ensemble.namespace) as start_proxies:
        ensemble.apply()
        ensemble.await_state("NoQuorum", mentioning="is looking for a leader")
        start_proxies()
        with writing(ensemble), watching(ensemble) as history:
            ensemble.namespace.kubectl("rollout", "restart", "statefulset/demo")
            eventually("the roll to end", lambda: len(history.stopped) >= 3)
            ensemble.await_ready()
    assert (len(history.stopped), history.most_voters_out()) == (3, 1)
