"""Debian's PostgreSQL, on a port of its own."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Postgres:
    def __init__(self, inside=(), address="127.0.0.1"):
        """`inside` begins a command that runs in the network namespace that has the address."""
        self.inside, self.address = list(inside), address
        self.root, self.port = Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp")), free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.root, self.user)
        self._numbers = itertools.count()

    def __enter__(self):
        self._run(
            "initdb", "--no-sync", "--username=triage", "--auth=trust", "--encoding=UTF8", "data"
        )
        with open(self.root / "data/pg_hba.conf", "a") as access:
            access.write("host all triage 10.0.0.0/8 trust\n" * bool(self.inside))
        self._control("start")
        return self

    def __exit__(self, *_):
        self._control("stop")
        shutil.rmtree(self.root)

    def crash_and_recover(self):
        self._control("restart")

    def new_database(self, url_file, template="template1"):
        name = f"test{next(self._numbers)}"
        self.ask("postgres", f"CREATE DATABASE {name} TEMPLATE {template}")
        url_file.write_text(f"postgresql://triage@{self.address}:{self.port}/{name}\n")
        return url_file

    def ask(self, database, statement):
        place = {"host": str(self.root), "port": self.port}
        with psycopg.connect(user="triage", dbname=database, autocommit=True, **place) as server:
            answer = server.execute(statement)
            return answer.description and answer.fetchall()

    def _control(self, verb):
        options = f"-p {self.port} -k {self.root} -h {self.address}"
        self._run("pg_ctl", verb, "-D", "data", "-l", "log", "-m", "immediate", "-w", "-o", options)

    def _run(self, program, *arguments):
        become = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        command = [*self.inside, *become * bool(self.user), PROGRAMS / program, *arguments]
        subprocess.run(command, cwd=self.root, check=True, stdout=subprocess.DEVNULL)
