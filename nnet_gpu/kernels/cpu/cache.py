"""Compiled kernels on disk, as FOLDER/<hash of the key>/<hash of the contents>.so.

A file arrives by renaming, so processes that start at once need no lock. One that no longer fits
its name is damaged, and is made again. Loading a library runs its code, so a folder that another
user can write to is never used.
"""

import atexit
import functools
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

VARIABLE = "NNET_GPU_KERNEL_CACHE"
"""In the environment, it names the folder."""


class CacheWarning(UserWarning):
    """Compiled kernels cannot be kept, so each process compiles its own."""


def fetch(key: str, make: Callable[[], bytes]) -> Path:
    """The file that is kept for `key`. If there is none, `make` gives its contents."""
    name, contents = _hash(key.encode()), functools.cache(make)
    try:
        return _fetch(_private(folder()) / name, contents)
    except OSError as error:
        contents()  # If that is what failed, the folder is not to blame.
        _warn_once(str(folder()), error.strerror or str(error))
        return _fetch(_temporary_folder(os.getpid()) / name, contents)


def folder() -> Path:
    import platformdirs  # It comes with the compiler's extra.

    chosen = os.environ.get(VARIABLE, "").strip()
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("nnet-gpu")


def _fetch(entry: Path, contents: Callable[[], bytes]) -> Path:
    if entry.is_file():
        entry.unlink(missing_ok=True)
    entry.mkdir(0o700, exist_ok=True)
    _check_owner(entry)
    for file in entry.glob("*.so"):
        if _is_ours(file.stat()) and _hash(file.read_bytes()) == file.stem:
            return file
    file = entry / f"{_hash(contents())}.so"
    with tempfile.TemporaryDirectory(dir=entry) as beside:
        draft = Path(beside, "draft")
        draft.write_bytes(contents())
        draft.chmod(0o700)
        try:
            draft.replace(file)
        except PermissionError:  # Windows replaces no library that another process has loaded.
            if file.read_bytes() != contents():
                raise
    return file


def _private(path: Path) -> Path:
    """The folder, made if need be. Whoever can write to one above it could swap it for another."""
    path = path.resolve()
    for each in (*reversed(path.parents), path):
        if not each.is_dir():
            each.mkdir(0o700, exist_ok=True)
        _check_owner(each, may_be_sticky=each != path)
    return path


def _check_owner(path: Path, may_be_sticky: bool = False) -> None:
    if not _is_ours(path.stat(), may_be_sticky):
        raise PermissionError(f"another user can write to {path}")


def _is_ours(status: os.stat_result, may_be_sticky: bool = False) -> bool:
    """In a sticky folder, such as /tmp, nobody can move what is another's."""
    if not hasattr(os, "geteuid"):  # Windows has no such modes, and keeps a profile private.
        return True
    is_open = status.st_mode & stat.S_IWOTH or (
        status.st_mode & stat.S_IWGRP and not _is_our_own_group(status.st_gid)
    )
    is_sticky = may_be_sticky and status.st_mode & stat.S_ISVTX
    return status.st_uid in (0, os.geteuid()) and bool(is_sticky or not is_open)


def _is_our_own_group(number: int) -> bool:
    """Many systems give each user a group of their name, and let it write to all their files."""
    if sys.platform == "win32":
        return False
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return {group.gr_name, *group.gr_mem} == {user}


@functools.cache
def _temporary_folder(process: int) -> Path:
    path = Path(tempfile.mkdtemp(prefix="nnet-gpu-kernels-"))

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # A forked child inherits this.
            shutil.rmtree(path, ignore_errors=True)

    return _private(path)


@functools.cache
def _warn_once(path: str, reason: str) -> None:
    warnings.warn(
        f"compiled kernels cannot be kept in {path} ({reason}), so every start compiles them "
        f"again. Set {VARIABLE} to a folder of your own.",
        CacheWarning,
        stacklevel=1,
    )


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
