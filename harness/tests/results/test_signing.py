"""Keys and lists of signers as users have them."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graphcert import SetupError
from graphcert.results.records import FORMAT
from graphcert.results.signing import sign, signers_of

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")


def public_key(passphrase=""):
    Path("certificate.json").write_text(json.dumps({"format": FORMAT}))
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", "key"], check=True)
    return Path("key.pub").read_text().strip()


def signers(text):
    Path("signers").write_text(text)
    return signers_of(Path(), Path("signers"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('git@acme namespaces="git" KEY\nlab@acme namespaces="graphcert" KEY', ["lab@acme"]),
        ('git@acme namespaces="git" KEY', []),
        ("sk-lab@acme KEY", ["sk-lab@acme"]),
        ("ssh-team KEY", ["ssh-team"]),
        ("# ours\n\necdsa-fans KEY", ["ecdsa-fans"]),
    ],
)
def test_each_line_of_the_signers_counts(text, names):
    key = public_key()
    sign(Path(), Path("key"))
    assert signers(text.replace("KEY", key)) == names


def test_a_key_without_a_name_is_refused():
    with pytest.raises(SetupError, match="a name, and then the public key"):
        signers(f"# ours\n{public_key()}")


SIGNING = """
import fcntl, pathlib, sys, termios
from graphcert.results.signing import sign
fcntl.ioctl(1, termios.TIOCSCTTY, 0)
sign(pathlib.Path(), pathlib.Path("key"))
"""


def test_an_encrypted_key_is_asked_for_on_the_terminal_though_there_is_a_display():
    key, (ours, theirs) = public_key("open sesame"), pty.openpty()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SSH_")}
    environment |= {"DISPLAY": ":99", "SSH_ASKPASS": shutil.which("false")}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([sys.executable, "-c", SIGNING], env=environment, start_new_session=True, **streams) as child:
        os.close(theirs)
        shown = os.read(ours, 1000)
        os.write(ours, b"open sesame\n")
    os.close(ours)
    assert (b"Enter passphrase" in shown, child.returncode) == (True, 0), shown
    assert signers(f"lab {key}") == ["lab"]
