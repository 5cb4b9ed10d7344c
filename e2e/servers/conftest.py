import pytest

from .ensemble import Ensemble


@pytest.fixture
def make(tmp_path):
    """Makes ensembles, and prints their logs, which pytest shows for a failure."""
    made = []

    def make(*kinds, observers=(), **settings):
        made.append(Ensemble(tmp_path / str(len(made)), kinds, observers, settings))
        return made[-1]

    yield make
    for ensemble in made:
        ensemble.close()
        for server in ensemble.servers:
            if server.log.exists():
                print(f"--- {server.log}", *server.log.read_text(errors="replace").splitlines()[-60:], sep="\n")


@pytest.fixture
def three(make):
    ensemble = make("zabra", "zabra", "zabra")
    ensemble.start()
    return ensemble


@pytest.fixture
def one(make):
    ensemble = make("zabra")
    ensemble.start()
    return ensemble
