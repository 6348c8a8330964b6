"""The units, as systemd reads them. Nothing here runs them."""

import shutil
import subprocess

from . import REPOSITORY
from .containers import run

FOLDER = REPOSITORY / "deploy/systemd"
# On systemd's scale, from 0 to 100. What remains is mostly the use of the network.
MAX_EXPOSURE = 20


def test_systemd_finds_no_fault_with_the_units(tmp_path):
    # It wants the program to exist, and this machine need not have it installed.
    program = shutil.which("true")
    assert program
    units = [tmp_path / "iris.service", tmp_path / "iris.socket"]
    for unit in units:
        unit.write_text((FOLDER / unit.name).read_text().replace("/usr/local/bin/iris", program))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    # An unknown key is only a warning.
    assert done.returncode == 0 and "iris" not in done.stderr, done.stderr


def test_the_service_is_confined():
    flags = ["--offline=true", f"--threshold={MAX_EXPOSURE}"]
    assert "exposure level" in run("systemd-analyze", "security", *flags, FOLDER / "iris.service")
