import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """With no file named, rejects go to the working folder."""
    monkeypatch.chdir(tmp_path)
