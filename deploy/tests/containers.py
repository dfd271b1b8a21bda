"""Stands in for a container engine: the image is this machine's Debian with the Dockerfile's last stage applied."""

import json
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from checks import DEADLINE_SECONDS, ROOT, Command, Failed
from hosts import Host, Lab


@dataclass
class Container:
    host: Host
    user: str = "0:0"
    entrypoint: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    groups: list[int] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)
    process: subprocess.Popen[bytes] | None = None

    def command(self, command: Command) -> list[str | Path]:
        user, group = self.user.split(":")
        identity = [f"--reuid={user}", f"--regid={group}", f"--groups={','.join([group, *map(str, self.groups)])}"]
        kept = "".join(f",+{name.lower()}" for name in self.capabilities)
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        confine = ["setpriv", *identity, "--no-new-privs", f"--bounding-set=-all{kept}"]
        return self.host.command([*confine, "env", *variables, *command], folder="/")

    def seal(self) -> None:
        """Leaves only the mounts writable."""
        self.host.sh("for folder in / /tmp /run; do mount -o remount,bind,ro $folder; done")

    def start(self, arguments: list[str]) -> None:
        self.process = self.host.lab.start(self.host.name, self.command([*self.entrypoint, *arguments]))

    def wait(self) -> int | None:
        return self.process.wait(DEADLINE_SECONDS) if self.process else None

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
        self.wait()


def from_dockerfile(lab: Lab, name: str, address: str) -> Container:
    container = Container(Host(lab, name, address))
    stage = (ROOT / "deploy/Dockerfile").read_text().split("\nFROM debian:bookworm-slim\n")[1]
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)$", stage, re.M):
        match instruction, rest.split():
            case "COPY", ["--from=build", "/chancery", target]:
                container.host.mount(lab.binary, target)
            case "COPY", ["--from=build", "/THIRD-PARTY-NOTICES", _]:
                pass
            case "COPY", [source, target]:
                container.host.write(target, (ROOT / source).read_text())
            case "RUN", _:
                container.host.sh(rest)
            case "USER", [user]:
                container.user = user
            case "ENTRYPOINT", _:
                container.entrypoint = json.loads(rest)
            case "EXPOSE" | "CMD", _:
                pass
            case _:
                raise Failed(f"the Dockerfile's {instruction} {rest} has no stand-in")
    return container
