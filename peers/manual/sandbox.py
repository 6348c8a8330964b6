"""A folder and a network of their own, where commands can use the ports that the docs give."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from conftest import IRIS, WAIT_LIMIT, wait_until

NGINX = 'nginx -p "$PWD" -c nginx.conf -e stderr'

# Brings loopback up, and then keeps the namespaces alive until its input closes.
HOLDER = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print("up", flush=True)
sys.stdin.read()
"""


def on_loopback(text: str) -> str:
    """Turns the docs' 10.0.x.y into 127.0.x.y."""
    return re.sub(r"\b10\.0\.(?=\d+\.\d)", "127.0.", text)


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.holder = subprocess.Popen(
            ["unshare", "--user", "--map-root-user", "--net", sys.executable, "-c", HOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout and self.holder.stdout.readline() == b"up\n"
        self.started: list[subprocess.Popen[bytes]] = []
        tools = [Path(IRIS).parent, Path(sys.executable).parent, os.environ["PATH"], "/usr/sbin"]
        self.env = {"PATH": ":".join(map(str, tools)), "HOME": str(folder)}

    def _command(self, script: str) -> list[str]:
        enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--net"]
        return [*enter, "--preserve-credentials", "bash", "-eo", "pipefail", "-c", script]

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(on_loopback(text))

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self._command(on_loopback(script)),
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=WAIT_LIMIT * 4,
        )

    def run(self, script: str) -> str:
        done = self.attempt(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def json(self, script: str) -> Any:
        return json.loads(self.run(script))

    def start(self, script: str, until: str = "", times: int = 1) -> None:
        """Leaves it running, once it has printed `until` so many times."""
        log = self.folder / f"{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                self._command(on_loopback(f"{script}\nwait")),
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        self.started.append(process)

        def has_started() -> bool:
            assert process.poll() is None, f"{script}\n{log.read_text()}"
            return log.read_text().count(until) >= times

        wait_until(has_started)

    def start_workers(self, addresses: list[str], flags: str = "") -> None:
        script = "".join(f"iris demo worker --listen {at} {flags} &\n" for at in addresses)
        self.start(script, until="listening on", times=len(addresses))

    def start_router(self, script: str = "iris run") -> None:
        self.start(script, until="serving")

    def await_workers(self, flags: str = "") -> None:
        def states() -> set[str]:
            return {w["state"] for w in self.json(f"iris status --json {flags}")["workers"]}

        wait_until(lambda: states() == {"up"})

    def status(self, arguments: str) -> int:
        """That of curl's answer, or 0 if there was none."""
        return int(self.attempt(f"curl -so /dev/null -w '%{{http_code}}' {arguments}").stdout)

    def certify(self, *names: str) -> None:
        """Makes NAME.crt, NAME.key, and NAME.pem with both."""
        for name in names:
            self.run(
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t "
                f"-keyout {name}.key -out {name}.crt -addext 'subjectAltName=DNS:*.app.example.com'"
                f"\ncat {name}.crt {name}.key > {name}.pem"
            )

    def write_nginx(self, main: str = "", events: str = "", http: str = "") -> None:
        """An nginx.conf that keeps to this folder."""
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        paths = "".join(f"{kind}_temp_path temp;\n" for kind in kinds)
        self.write(
            "nginx.conf",
            "load_module /usr/lib/nginx/modules/ngx_stream_module.so;\n"
            "user root; daemon off; master_process off; pid nginx.pid;\n"
            f"{main}\nevents {{ {events} }}\nhttp {{ access_log off;\n{paths}{http}\n}}\n",
        )

    def stop_all(self) -> None:
        for process in self.started:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def close(self) -> None:
        self.stop_all()
        self.holder.communicate()
