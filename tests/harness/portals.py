"""Galaxy and Pulsar from PyPI, on a login node of a site, from which nothing outside can be reached."""

import ctypes
import json
import os
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import run, until
from .packages import TOOLS
from .site import SANDBOX

CLONE_NEWNET = 0x40000000
HOST, USER = "login1", "user1"


def install_client(site, name, *requirements):
    """Makes a virtual environment that the site's hosts see as /srv/NAME."""
    uv, venv = (sys.executable, "-m", "uv", "--quiet"), site.folder / name
    run(*uv, "venv", "--relocatable", "--python", "/usr/bin/python3", venv, env=TOOLS, umask=0o022)
    run(*uv, "pip", "install", "--python", venv, "drmaa==0.7.9", *requirements, env=TOOLS, umask=0o022)
    install_library(site, HOST)
    return venv


def install_library(site, host):
    site.run("sh", "-c", "mount -t tmpfs -o mode=755 opt /opt && ln -s /run/sw /opt/libdrmaa", host=host)


class Galaxy:
    """A server with the settings in /srv/galaxy/galaxy.yml. Its API is on its host's loopback."""

    ADDRESS = "127.0.0.1:8080"

    def __init__(self, site, variables):
        self.site, self.variables, self.process, self.key = site, variables, None, "bootstrap"
        self.log_file = site.folder / "log/galaxy.log"

    def _enter_network(self):
        first_process = int((self.site.folder / "run" / f"{self.host}.pid").read_text())
        with open(f"/proc/{first_process}/ns/net") as network:
            assert ctypes.CDLL(None).setns(network.fileno(), CLONE_NEWNET) == 0

    def start(self, host=HOST):
        self.host, self._in_network = host, ThreadPoolExecutor(1, initializer=self._enter_network)
        server = f"echo $$ >galaxy.pid; exec galaxy-web -c /srv/galaxy/galaxy.yml -b {self.ADDRESS}"
        words = [SANDBOX, "on", self.site.folder, host, USER, "env", *self.variables, "sh", "-c", server]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def answers():
            assert self.process.poll() is None, "Galaxy ended"
            try:
                return self.api("GET", "version")
            except OSError:
                return False

        until(answers, 600)

    def stop(self):
        self.site.run("sh", "-c", "kill $(cat galaxy.pid)", host=self.host, user=USER)
        self.process.wait()

    def log(self):
        return self.log_file.read_text(errors="replace")

    def fetch(self, method, path, body=None):
        headers = {"x-api-key": self.key, "content-type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{self.ADDRESS}/api/{path}", data, headers, method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return self._in_network.submit(lambda: opener.open(request, timeout=120).read().decode()).result()

    def api(self, method, path, body=None):
        return json.loads(self.fetch(method, path, body))

    def log_in(self, name):
        """Makes a user and a history, for the later calls."""
        user = self.api("POST", "users", {"username": name, "email": f"{name}@example.org", "password": "only-a-test"})
        self.key = self.api("POST", f"users/{user['id']}/api_key", {})
        self.history = self.api("POST", "histories", {"name": "test"})["id"]


class GalaxyJob:
    """A run of the tool `gate`, which ends with `status` once it has been opened."""

    def __init__(self, galaxy, environment, status=0, is_open=False):
        self.galaxy, self.gate = galaxy, f"gate-{os.urandom(4).hex()}"
        if is_open:
            self.open()
        inputs = {"gate": f"/srv/{self.gate}", "status": status}
        reply = galaxy.api("POST", "tools", {"tool_id": environment, "history_id": galaxy.history, "inputs": inputs})
        self.id, self.dataset = reply["jobs"][0]["id"], reply["outputs"][0]["id"]

    def open(self):
        Path(self.galaxy.site.folder, self.gate).touch()

    def __getitem__(self, field):
        return self.galaxy.api("GET", f"jobs/{self.id}")[field]

    def reaches(self, *states):
        return until(lambda: (state := self["state"]) in (*states, "ok", "error", "deleted") and state, 300, pause=1)

    def end(self):
        return self.reaches()

    def output(self):
        return self.end() == "ok" and self.galaxy.fetch("GET", f"datasets/{self.dataset}/display").strip()

    def message(self):
        return self.galaxy.api("GET", f"datasets/{self.dataset}")["misc_info"]

    def cancel(self):
        self.galaxy.api("DELETE", f"jobs/{self.id}", {})
