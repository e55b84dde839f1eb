"""A lab machine: a real sshd on loopback, with keys and a client configuration of its own."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harnessing import until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@dataclass
class Lab:
    folder: Path
    server: subprocess.Popen

    @property
    def options(self):
        return {"ssh_config": self.folder / "config", "python": sys.executable}

    def reached(self, host="lab", **changes):
        """The options of a backend that runs there."""
        return {"ssh": host} | self.options | changes


@contextlib.contextmanager
def running_lab(folder, leases):
    for name in ("host", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # which sshd insists on when root starts it
    (folder / "tmp").mkdir()
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\n"
        "PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM yes\n"
        f"SetEnv TMPDIR={folder}/tmp GRAPHCERT_LEASES={leases} PYTHONPATH={os.environ.get('PYTHONPATH', '')}\n"
        # As a login script might.
        'ForceCommand case "$SSH_ORIGINAL_COMMAND" in *struct*) echo Welcome;; esac; '
        'eval "exec $SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "config").write_text(
        f"Host stranger\nUserKnownHostsFile {folder}/none\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {folder}/client\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known\n"
    )
    log = folder / "log"
    with subprocess.Popen([SSHD, "-D", "-E", log, "-f", folder / "sshd_config"]) as server:
        try:
            assert until(lambda: log.exists() and "listening" in log.read_text(), 20), log.read_text()
            yield Lab(folder, server)
        finally:
            server.terminate()
