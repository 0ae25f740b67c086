"""`edgepc train` under torchrun, with two gloo processes on loopback."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from edgepc import CircuitClassifier
from edgepc_device import Runtime
from support.sensors import sensor_table


@pytest.mark.slow
def test_full_batch_em_in_two_processes_gives_the_result_of_one(tmp_path):
    X, y = sensor_table(rows=401)
    X.assign(surface=y).to_csv(tmp_path / "rows.csv", index=False)
    settings = {"structure": "rat", "init": "random", "units": 3, "epochs": 4, "random_state": 0}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    train = "-m edgepc train rows.csv --label surface -o bundle --device cpu"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    command = [sys.executable, *torchrun.split(), *train.split(), *flags]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, check=True)

    together = Runtime.load(tmp_path / "bundle").score_samples(X)
    alone = CircuitClassifier(device="cpu", **settings).fit(X, y).score_samples(X)
    np.testing.assert_allclose(together, alone, atol=1e-3)
    assert not np.array_equal(together, alone), "sharded rows are added in another order"
