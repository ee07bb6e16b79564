from tests.support.kube import faulty_proxy, open_clients_fixture  # noqa: F401
