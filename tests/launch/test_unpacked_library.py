"""The library runs inside the user's job, so nobody else may be able to replace it."""

import os
from pathlib import Path

import pytest

from harness.lab import NOBODY
from harness.process import Command, run


@pytest.fixture
def unpack(pinwatch, tmp_path):
    """A function that unpacks the library, given the cache directory to prefer."""

    def unpack_with(cache):
        settings = {"XDG_CACHE_HOME": str(cache), "TMPDIR": str(tmp_path)}
        command = Command([pinwatch.binary, "lib"], settings)
        result = run(command.under("sh", "-c", 'umask 0; exec "$@"', "sh")).expect(0)
        return Path(result.stdout.rstrip("\n"))

    return unpack_with


def directory(path, mode):
    path.mkdir(parents=True)
    path.chmod(mode)
    return path


def test_only_the_owner_can_write_to_what_is_created(unpack, tmp_path):
    library = unpack(tmp_path / "cache")
    assert library.is_relative_to(tmp_path / "cache")
    assert [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o022] == []


@pytest.mark.parametrize("mode", [0o777, 0o770], ids=oct)
@pytest.mark.parametrize("opened", ["above", "above/cache", "above/cache/pinwatch"])
def test_a_path_that_others_can_change_is_passed_over(unpack, tmp_path, opened, mode):
    directory(tmp_path / opened, mode)
    assert not unpack(tmp_path / "above/cache").is_relative_to(tmp_path / "above")


def test_so_is_a_link_that_leads_there(unpack, tmp_path):
    (tmp_path / "cache").symlink_to(directory(tmp_path / "open", 0o777))
    assert not unpack(tmp_path / "cache").resolve().is_relative_to(tmp_path / "open")


@pytest.mark.full
def test_so_is_a_directory_that_another_user_made_first(unpack, tmp_path):
    planted = directory(tmp_path / "cache/pinwatch", 0o755)
    chown = Command(["chown", str(NOBODY), planted])
    run(chown.under("sudo") if os.getuid() else chown).expect(0)
    assert not unpack(tmp_path / "cache").is_relative_to(planted)


@pytest.mark.parametrize("change", ["contents", "mode", "link"])
def test_a_library_that_is_not_as_it_was_left_is_replaced(unpack, tmp_path, change):
    library = unpack(tmp_path / "cache")
    genuine = library.read_bytes()
    library.chmod(0o666 if change == "mode" else 0o600)
    if change == "contents":
        library.write_bytes(genuine[::-1])
    if change == "link":
        library.symlink_to(library.rename(tmp_path / "elsewhere.so"))
    assert unpack(tmp_path / "cache") == library
    assert library.read_bytes() == genuine
    assert library.lstat().st_mode & 0o022 == 0
