"""Real servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=90):
    """The condition's first true result. The limit only ends a test that would otherwise hang."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(requests.RequestException):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


@contextmanager
def running(command, ready, **options):
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True, **options
    )
    try:
        eventually(lambda: process.poll() is not None or ready(), 180)
        assert process.poll() is None, f"{command} ended early"
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def mlflow_server(folder, workers=1, store=None, options=(), python=sys.executable):
    port = free_port()
    command = [python, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", str(workers)]
    command += options
    if "--artifacts-only" not in options:
        command += ["--backend-store-uri", store or f"sqlite:///{folder}/mlflow.db"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    path = {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
    url = f"http://127.0.0.1:{port}"
    with running(
        command, lambda: requests.get(f"{url}/health", timeout=5).ok, cwd=folder, env=os.environ | quiet | path
    ):
        yield url


@contextmanager
def tensorboard_server(logdir, fast=True):
    port = free_port()
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", str(logdir), "--host", "127.0.0.1"]
    command += ["--port", str(port), f"--load_fast={str(fast).lower()}", "--reload_interval=1"]
    url = f"http://127.0.0.1:{port}"
    with running(command, lambda: requests.get(f"{url}/data/runs", timeout=5).ok):
        yield url


@contextmanager
def postgres_server():
    """Debian's PostgreSQL, in a folder of its own. It refuses to run as root."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(shutil.which("initdb")).parent
    user, port = "postgres" if os.geteuid() == 0 else None, str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        as_owner = {"user": user, "cwd": folder}
        setup = [programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, **as_owner)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        probe = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]
        with running(command, lambda: subprocess.run(probe).returncode == 0, **as_owner) as server:
            yield f"postgresql://postgres@127.0.0.1:{port}"
            server.send_signal(signal.SIGINT)
            server.wait()


@contextmanager
def mariadb_server():
    """Debian's MariaDB, in a folder of its own and with Debian's character set."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.geteuid() == 0)]
        subprocess.run(["mariadb-install-db", *options, "--skip-test-db"], check=True, capture_output=True)
        command = [shutil.which("mariadbd") or "/usr/sbin/mariadbd", *options, "--skip-grant-tables"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        with running([*command, "--character-set-server=utf8mb4"], Path(folder, "socket").exists):
            yield f"mysql+pymysql://root@127.0.0.1:{port}"


@contextmanager
def s3_server(python=sys.executable):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [python, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with running(command, lambda: requests.get(url, timeout=5).ok):
        yield url


def new_database(server, name):
    import sqlalchemy

    engine = sqlalchemy.create_engine(server, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return f"{server}/{name}"
