import pytest
import torch
from host import Host


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    torch.set_num_threads(1)
    host = Host(tmp_path_factory.mktemp("host"))
    yield host
    host.stop()
