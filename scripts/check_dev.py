"""Checks that a `chancery dev` with no other program at hand forms a cluster, and leaves no child when it stops."""

import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

DEADLINE_SECONDS = 120


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited {DEADLINE_SECONDS} s until {what}")
        time.sleep(0.1)


def get(url: str) -> dict[str, Any]:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, timeout=DEADLINE_SECONDS) as response:
        return dict(json.load(response))


def parents() -> dict[int, int]:
    """The parent of every live process."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = (line.split() for line in table.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def check(dev: subprocess.Popen[bytes], output: Path) -> None:
    def admin_urls() -> list[str]:
        if dev.poll() is not None:
            raise SystemExit(f"`chancery dev` ended with status {dev.returncode}")
        return re.findall(r"http://127\.0\.0\.1:\d+(?=\s)", output.read_text())

    wait_until("`chancery dev` prints its addresses", admin_urls)
    server = admin_urls()[0]
    cluster = get(f"{server}/v1/cluster")
    if len(cluster["members"]) != 3:
        raise SystemExit(f"expected three members: {cluster}")
    if not get(f"{server}/v1/snapshots")["snapshots"]:
        raise SystemExit("the example has not been applied")

    children = {pid for pid, parent in parents().items() if parent == dev.pid}
    if len(children) != 3:
        raise SystemExit(f"expected three replicas, found the processes {children}")
    dev.terminate()
    if dev.wait(DEADLINE_SECONDS) != 0:
        raise SystemExit(f"`chancery dev` stopped with status {dev.returncode}")
    if left := children & parents().keys():
        raise SystemExit(f"the processes {left} outlived `chancery dev`")


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        with output.open("wb") as log:
            command = [binary, "dev", "--base-port", "0"]
            dev = subprocess.Popen(command, cwd=folder, env={"PATH": folder}, stdout=log, stderr=log)
        try:
            check(dev, output)
        finally:
            dev.kill()
            dev.wait()
            print(output.read_text())
    print("The installed `chancery dev` runs, and stops cleanly.")


if __name__ == "__main__":
    main(sys.argv[1])
