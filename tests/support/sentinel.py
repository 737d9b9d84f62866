"""A primary, its replica and three sentinels."""

from contextlib import suppress

import redis

from tests.support.assembly import Assembly
from tests.support.servers import Server
from tests.support.waiting import wait_until

# Sentinel's own periods, in milliseconds. By default they run from 1 to 30 seconds.
_FAST_PERIODS = {
    "info-period": 200,
    "ping-period": 400,  # a replica is eligible for five of these after its once-a-second INFO
    "ask-period": 100,
    "publish-period": 250,
    "tilt-period": 1000,
}


class Sentinel(Server):
    def __init__(self, *, fast, **options):
        super().__init__(**options)
        self._fast = fast

    def start(self):
        super().start()
        if self._fast:
            for name, period in _FAST_PERIODS.items():
                self.call("SENTINEL", "DEBUG", name, period)

    def _arguments(self):
        # A sentinel keeps its identity and what it has learnt in its configuration file.
        config = self.directory / "server.conf"
        if not config.exists() or "sentinel myid" not in config.read_text():
            super()._arguments()
        return [str(config), "--sentinel"]


class SentinelGroup(Assembly):
    """A context manager. Its methods block: call them through `asyncio.to_thread` under load.

    After `failover()` the old primary goes on accepting writes for about a second, or for about
    ten with `fast=False`, which leaves Sentinel's periods alone. Options go to the data nodes.
    """

    service = "queues"

    def __init__(self, *, fast=True, **options):
        self._fast = fast
        self.nodes = [Server(**options), Server(**options)]
        self.sentinels = []

    def _start(self, stack):
        primary, replica = self.nodes
        stack.enter_context(primary)
        replica.options["replicaof"] = f"{primary.host} {primary.port}"
        stack.enter_context(replica)
        wait_until(lambda: primary.info("replication")["connected_slaves"])
        monitor = [
            f"monitor {self.service} {primary.host} {primary.port} 2",
            f"down-after-milliseconds {self.service} 1000",
            f"failover-timeout {self.service} 3000",
        ]
        self.sentinels = [
            stack.enter_context(Sentinel(fast=self._fast, sentinel=monitor)) for _ in range(3)
        ]
        self.settle()

    @property
    def addresses(self):
        return [(sentinel.host, sentinel.port) for sentinel in self.sentinels]

    @property
    def url(self):
        hosts = ",".join(f"{host}:{port}" for host, port in self.addresses)
        return f"redis+sentinel://{hosts}/{self.service}"

    @property
    def primary(self):
        """The node that the running sentinels name, once they agree."""
        return wait_until(self._agreed_primary)

    @property
    def replica(self):
        return self._other(self.primary)

    def failover(self):
        """Promote the replica while the primary lives. Return it once the sentinels name it."""
        self.settle()
        successor = self.replica
        wait_until(self._request_failover)
        wait_until(lambda: self._agreed_primary() is successor)
        return successor

    def kill_primary(self, *, wait=True):
        """Crash the primary and return it, by default once the sentinels name its successor."""
        self.settle()
        victim = self.primary
        victim.kill()
        if wait:
            wait_until(lambda: self._agreed_primary() is self._other(victim))
        return victim

    def revive(self, node):
        """Bring a dead node back as the replica of the other, once that one is the primary."""
        primary = self._other(node)
        wait_until(lambda: self._agreed_primary() is primary)
        node.restart(replicaof=f"{primary.host} {primary.port}")
        self.settle()

    def settle(self):
        """Wait until the replica is in step and the sentinels could fail over to it."""

        def has_settled():
            with suppress(redis.ConnectionError):  # a sentinel cuts the clients of a node it moves
                return self._is_settled()
            return False

        wait_until(has_settled)

    def _other(self, node):
        return self.nodes[1 - self.nodes.index(node)]

    def _running_sentinels(self):
        return [sentinel for sentinel in self.sentinels if sentinel.pid]

    def _agreed_primary(self):
        ports = {
            int(sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)[1])
            for sentinel in self._running_sentinels()
        }
        return next((node for node in self.nodes if ports == {node.port}), None)

    def _request_failover(self):
        try:
            return self._running_sentinels()[0].call("SENTINEL", "FAILOVER", self.service)
        except redis.ResponseError as error:
            if not str(error).startswith(("INPROG", "NOGOODSLAVE")):
                raise
            return False

    def _is_settled(self):
        primary = self._agreed_primary()
        return (
            primary is not None
            and primary.streams_to(self._other(primary))
            and all(self._sees_healthy_group(sentinel) for sentinel in self._running_sentinels())
        )

    def _sees_healthy_group(self, sentinel):
        primary = sentinel.call("SENTINEL MASTER", self.service)
        replicas = sentinel.call("SENTINEL SLAVES", self.service)
        return (
            primary["flags"] == "master"
            and primary["num-other-sentinels"] == len(self.sentinels) - 1
            and [(each["flags"], each["master-link-status"]) for each in replicas]
            == [("slave", "ok")]
        )
