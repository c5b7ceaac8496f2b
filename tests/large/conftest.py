import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def cluster():
    # With no address, the scheduler would still claim port 8787 for its health checks.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    # With a memory limit, which follows the machine's, a worker may pause or be restarted.
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, memory_limit=0, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client
