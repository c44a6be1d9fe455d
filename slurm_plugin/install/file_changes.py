"""Make the installer's changes to a host, or in a dry run only say what they would be."""

import contextlib
import os
import pwd
import shutil
import subprocess
from pathlib import Path

from triage.util.atomic_write import atomic_write
from triage.util.errors import TriageError


class FileChanges:
    """Each method does nothing if the host is already as it should be."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.count = 0

    def folder(self, path: Path, mode: int = 0o755, owner: str | None = None) -> None:
        if not path.parent.is_dir() and not self.dry_run:
            self.folder(path.parent)
        if not path.is_dir():
            if self._announce(f"make {path}"):
                path.mkdir()
                path.chmod(mode)
                if owner:
                    shutil.chown(path, owner)
        elif owner:
            self._give(path, owner)

    def give_contents(self, folder: Path, owner: str) -> None:
        """Give the files in a folder to its owner too, as after root has restored a backup."""
        for path in sorted(folder.glob("*")) if os.access(folder, os.R_OK) else []:
            is_anothers = path.lstat().st_uid != folder.stat().st_uid
            if is_anothers and self._announce(f"give {path} to {owner}"):
                os.lchown(path, folder.stat().st_uid, -1)  # The owner may have made it a link.

    def file(self, path: Path, data: bytes, mode: int = 0o644, owner: str | None = None) -> None:
        """Write a file atomically, so that a running hook keeps the script it started with."""
        if not self.dry_run:
            self.folder(path.parent)
        if path.is_file() and path.read_bytes() == data and path.stat().st_mode & 0o777 == mode:
            return
        if self._announce(f"write {path}"):
            with atomic_write(path, mode=mode) as file:
                file.write(data)
                if owner:
                    shutil.chown(file.name, owner)

    def token(self, path: Path, token: str, owner: str | None = None) -> None:
        """Store a token. A file that has it already stays as it is, with or without a newline."""
        if path.is_file() and path.read_bytes().strip() == token.encode():
            self.keep_private(path)
            if owner:
                self._give(path, owner)
        else:
            self.file(path, token.encode(), 0o600, owner)

    def keep_private(self, path: Path) -> None:
        """Close a file of the admin's to other users, if it exists."""
        if is_open_to_others(path) and self._announce(f"close {path} to other users"):
            path.chmod(0o600)

    def link(self, path: Path, target: Path) -> None:
        if not self.dry_run:
            self.folder(path.parent)
        if not path.is_symlink() and self._announce(f"link {path} to {target}"):
            path.symlink_to(target)

    def remove(self, path: Path) -> None:
        if os.path.lexists(path) and self._announce(f"remove {path}"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def user(self, name: str) -> None:
        """Add a system user who cannot log in."""
        try:
            pwd.getpwnam(name)
        except KeyError:
            if self._announce(f"add the user {name}"):
                run("useradd", "--system", "--shell", "/usr/sbin/nologin", name)

    def _give(self, path: Path, owner: str) -> None:
        """Look first. On a file server, root may not set an owner, even to the present one."""
        with contextlib.suppress(KeyError):  # In a dry run, the user may not exist yet.
            if path.stat().st_uid == pwd.getpwnam(owner).pw_uid:
                return
        if self._announce(f"give {path} to {owner}"):
            shutil.chown(path, owner)

    def _announce(self, change: str) -> bool:
        """Print and count a change, and return whether it is really to be made."""
        self.count += 1
        print(f"# would {change}" if self.dry_run else f"# {change}")
        return not self.dry_run


def is_open_to_others(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & 0o077)


def run(*command: str | Path) -> None:
    """Run a command. If it fails, raise a TriageError with what it said."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise TriageError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise TriageError(f"{command[0]} failed: {done.stderr.strip()[:300]}")
