"""The faults that other tests rely on really happen."""

import socket
import time

import pytest
import redis

from tests.support import TlsServer, UnixServer, eventually, wait_until


def connect(proxy):
    return socket.create_connection((proxy.host, proxy.port), timeout=15)


def ask(connection, command):
    connection.sendall(command + b"\r\n")
    return connection.recv(100)


@pytest.mark.parametrize(("fault", "stored"), [("drop_reply", "1"), ("drop_command", None)])
def test_a_trap_cuts_one_matching_command(proxy, server, fault, stored):
    sprung = getattr(proxy, fault)(b"INCR")
    with connect(proxy) as connection:
        assert ask(connection, b"PING") == b"+PONG\r\n"
        assert ask(connection, b"INCR n") == b""
    assert sprung.is_set()
    assert server.call("GET", "n") == stored
    with connect(proxy) as connection:
        assert ask(connection, b"INCR other") == b":1\r\n"


def test_silence_holds_back_commands_and_closes(proxy, server):
    with connect(proxy) as connection:
        ask(connection, b"CLIENT SETNAME silenced")
        proxy.silence()
        connection.settimeout(0.2)
        with pytest.raises(TimeoutError):
            ask(connection, b"INCR n")
    assert server.call("GET", "n") is None
    assert "silenced" in server.call("CLIENT", "LIST")
    proxy.heal()
    wait_until(lambda: "silenced" not in server.call("CLIENT", "LIST"))
    assert server.call("GET", "n") == "1"


def test_refusal_lasts_until_healed(proxy):
    with connect(proxy) as connection:
        ask(connection, b"PING")
        proxy.refuse()
        assert connection.recv(100) == b""
    with pytest.raises(ConnectionRefusedError):
        connect(proxy)
    proxy.heal()
    with connect(proxy) as connection:
        assert ask(connection, b"PING") == b"+PONG\r\n"


def test_delay_slows_traffic_without_damage(proxy):
    value = bytes(range(256)) * 20_000
    with redis.Redis.from_url(proxy.url) as client:
        client.set("large", value)
        proxy.delay(0.1)
        start = time.monotonic()
        assert client.get("large") == value
        assert time.monotonic() - start >= 0.1


def test_tls_server_demands_trust_and_a_client_certificate():
    with TlsServer(client_certificates=True) as server:
        assert server.call("PING")
        for url in (server.bare_url, f"{server.bare_url}?ssl_ca_certs={server.ca_file}"):
            with redis.Redis.from_url(url) as client, pytest.raises(redis.ConnectionError):
                client.ping()


def test_unix_server_has_no_port():
    with UnixServer() as server:
        assert server.info()["tcp_port"] == 0


async def test_eventually_awaits_its_condition_and_gives_up():
    values = [0, 0, 7]

    async def next_value():
        return values.pop(0)

    assert await eventually(next_value) == 7
    with pytest.raises(AssertionError, match=r"still \[\]"):
        await eventually(lambda: values, timeout=0.02)
