from contextlib import closing

import pytest

from support.mqtt import Broker, Peer


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path)
    yield broker
    broker.stop()


@pytest.fixture
def peer(broker):
    with closing(Peer(broker.start())) as peer:
        yield peer
