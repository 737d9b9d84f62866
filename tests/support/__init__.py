"""Real servers, topologies and network faults for the tests."""

from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.sentinel import SentinelGroup
from tests.support.servers import Server, TlsServer, UnixServer
from tests.support.waiting import eventually, wait_until

__all__ = [
    "Cluster",
    "Proxy",
    "SentinelGroup",
    "Server",
    "TlsServer",
    "UnixServer",
    "eventually",
    "wait_until",
]
