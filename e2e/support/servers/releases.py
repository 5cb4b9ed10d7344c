"""The releases of Apache ZooKeeper that join Zabra in mixed ensembles."""

import pytest

# Only slow tests may use these, because the first test to start one downloads it.
FETCHED_LATE = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("apache-3.9.6", "apache-3.7")]

# Runs a test once for each release, whose kind it gets as `apache`.
each_release = pytest.mark.parametrize("apache", ["apache", *FETCHED_LATE])
