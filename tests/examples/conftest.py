import pytest


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE", str(tmp_path / "example.db"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "example.db"
