from collections.abc import Iterator

import pytest

from heavy.fleet.agent import POLICY
from heavy.fleet.cluster import Cluster


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Cluster.launch({"config": POLICY}) as running:
        yield running
