"""Single servers: plain, over TLS, and on a unix socket."""

import os
import signal
from urllib.parse import urlencode

import redis
import trustme

from aioredisq.testing import RedisServer


class Server(RedisServer):
    """A RedisServer that a test can inspect, freeze and replicate without delay."""

    host = "127.0.0.1"

    def call(self, *command):
        """Run one command on a connection of its own, and return the reply as text."""
        with redis.Redis.from_url(self.url, protocol=2, decode_responses=True) as client:
            return client.execute_command(*command)

    def info(self, section="default"):
        return self.call("INFO", section)

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def streams_to(self, replica):
        """Whether `replica` has finished its first sync and acknowledges this server's writes."""
        info = self.info("replication")
        links = [link for link in info.values() if isinstance(link, dict)]
        # A new replica shows as online up to a second before it is sent anything.
        return any(
            link["port"] == replica.port and link["state"] == "online" and link["offset"] > 0
            for link in links
        ) and (
            replica.info("replication").get("slave_repl_offset", 0) >= info["master_repl_offset"]
        )

    def _settings(self):
        return {
            "enable_debug_command": "local",
            "repl_diskless_sync_delay": 0,
            "repl_ping_replica_period": 1,
            **super()._settings(),
        }


class UnixServer(Server):
    """Listens on a unix socket only."""

    @property
    def path(self):
        return self.directory / "redis.sock"

    @property
    def url(self):
        return f"unix://{self.path}"

    def _settings(self):
        return super()._settings() | {"port": 0, "unixsocket": self.path}


class TlsServer(Server):
    """Speaks TLS only, with a certificate for 127.0.0.1 from an authority of its own.

    `url` carries all that a client needs. `bare_url` carries nothing, so verification fails.
    """

    def __init__(self, *, client_certificates=False, **options):
        super().__init__(**options)
        self._client_certificates = client_certificates
        self._authority = trustme.CA()

    @property
    def ca_file(self):
        return self.directory / "ca.pem"

    @property
    def client_file(self):
        """A client's certificate and its private key."""
        return self.directory / "client.pem"

    @property
    def bare_url(self):
        return f"rediss://{self.host}:{self.port}"

    @property
    def url(self):
        query = {"ssl_ca_certs": self.ca_file}
        if self._client_certificates:
            query |= {"ssl_certfile": self.client_file, "ssl_keyfile": self.client_file}
        return f"{self.bare_url}?{urlencode(query, safe='/')}"

    def _settings(self):
        server_file = self.directory / "server.pem"
        self._authority.cert_pem.write_to_path(self.ca_file)
        for name, path in [(self.host, server_file), ("client", self.client_file)]:
            self._authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
        return super()._settings() | {
            "port": 0,
            "tls_port": self.port,
            "tls_cert_file": server_file,
            "tls_key_file": server_file,
            "tls_ca_cert_file": self.ca_file,
            "tls_auth_clients": self._client_certificates,
        }
