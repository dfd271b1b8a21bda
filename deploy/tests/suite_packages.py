"""The archive and the Debian package each run a cluster under the unit, and the package comes and goes safely."""

import json
import re

from checks import ROOT, blocks, check, contains, equal, eventually, refused, run
from hosts import Host, Lab, get

UNIT = (ROOT / "deploy/systemd/chancery.service").read_text()
TRACE = "/var/lib/trace/calls"


def server(lab: Lab, name: str, address: str) -> Host:
    host = Host(lab, name, address).as_server()
    host.mount(lab.packages(), "/root/packages")
    return host


def system_calls(group: str) -> set[str]:
    lines = (line.strip() for line in run(["systemd-analyze", "syscall-filter", group]).splitlines()[1:])
    names = [line for line in lines if line and not line.startswith("#")]
    return {call for name in names for call in (system_calls(name) if name.startswith("@") else [name])}


def allowed_calls() -> set[str]:
    allowed: set[str] = set()
    for denied, groups in re.findall(r"^SystemCallFilter=(~?)(.*)$", UNIT, re.M):
        calls = {call for group in groups.split() for call in system_calls(group)}
        allowed = allowed - calls if denied else allowed | calls
    return allowed


def installed(host: Host, prefix: str) -> None:
    contains(host.sh("command -v chancery"), f"{prefix}/bin/chancery")
    contains(host.sh("man chancery"), "serve")
    contains(host.sh("man chancery-serve"), "CHANCERY_DATA_DIR")
    contains(host.sh(f"source {prefix}/share/bash-completion/completions/chancery; complete -p chancery"), "-F")
    contains(host.sh(f"cat {prefix}/share/zsh/*/_chancery"), "#compdef chancery")
    contains(host.sh(f"cat {prefix}/share/fish/vendor_completions.d/chancery.fish"), "complete -c chancery")
    notices = host.sh(f"cat {prefix}/share/doc/chancery/THIRD-PARTY-NOTICES")
    for expected in ("= envoy-types v", "= imbl v", "Mozilla Public License", "Tokio Contributors"):
        contains(notices, expected)
    contains(host.sh("getent passwd chancery"), "nologin")
    # It ends with 0 after a warning, such as that of a misspelt setting.
    equal(host.sh("systemd-analyze verify --recursive-errors=no chancery.service 2>&1"), "")


def cluster(lab: Lab, hosts: list[Host], prefix: str, number: int) -> Host:
    """Starts the replicas with every protection on, and returns the host of an Envoy that they serve."""
    secrets, addresses = lab.dir / f"secrets-{number}", [host.address for host in hosts]
    run([lab.binary, "certs", "--dir", secrets, "--member", "all", "--host", ",".join(addresses), "--proxy", "shop"])
    (secrets / "root.token").write_text(run(["openssl", "rand", "-hex", "32"]))
    (secrets / "data.keys").write_text("first " + run(["openssl", "rand", "-hex", "32"]))
    for host, name in zip(hosts, "abc", strict=True):
        host.mount(secrets, "/root/secrets")
        # Takes the comment signs off the stock file's settings, so that those are tested too.
        edits = [r"s/^# \([a-z_]*:\|  \)/\1/", f"s/^name: a/name: {name}/"]
        edits += [f"s/{member}.example.com/{address}/" for member, address in zip("abc", addresses, strict=True)]
        host.sh(f"""
            sed -i '{";".join(edits)}' /etc/chancery/chancery.yaml
            install -m 640 -g chancery secrets/{{ca.pem,root.token,data.keys}} /etc/chancery
            for kind in pem key; do install -m 640 -g chancery secrets/member-all.$kind /etc/chancery/member.$kind; done
            systemctl enable --now chancery""")

    edge, xds = hosts[0], ",".join(f"{address}:18000" for address in addresses)
    lab.backend(f"10.{number}.0.30", "the catalog")
    edge.mount(lab.envoy, "/usr/local/bin/envoy")
    eventually(lambda: equal(voters(edge), ["a", "b", "c"]))
    chancery(edge, f"endpoints set --snapshot shop catalog 10.{number}.0.30:8000")
    chancery(edge, f"apply -f {prefix}/share/doc/chancery/examples/live-endpoints.yaml")
    tls = "--tls-cert secrets/proxy-shop.pem --tls-key secrets/proxy-shop.key --tls-ca secrets/ca.pem"
    edge.sh(f"chancery bootstrap --xds {xds} --node-id shop {tls} >envoy.yaml")
    lab.start(f"envoy-{number}", edge.shell("exec envoy -c envoy.yaml --disable-hot-restart --concurrency 1"))
    eventually(lambda: equal(run(edge.command(get("http://127.0.0.1:10001"))), "the catalog"))
    for host in hosts:
        equal(host.sh("stat -c %U /proc/$(</run/units/chancery.service.pid)"), "chancery\n")
    return edge


def chancery(host: Host, arguments: str) -> str:
    reach = "--server https://localhost:18080 --ca-cert secrets/ca.pem --token-file secrets/root.token --retry-for 60s"
    return host.sh(f"chancery {arguments} {reach}")


def voters(host: Host) -> list[str]:
    status = json.loads(chancery(host, "cluster -o json"))
    return sorted(member["name"] for member in status["members"] if member["role"] in ("leader", "follower"))


def archive(lab: Lab) -> None:
    hosts = [server(lab, f"tar-{number}", f"10.1.0.1{number}") for number in (1, 2, 3)]
    with check("the archive installs as the manual says, with a man page, completions, a user and a valid unit"):
        for host in hosts:
            host.sh("cd packages\n" + blocks("deployment.md", "The archive")[0])
        installed(hosts[0], "/usr/local")

    with check("the archive's unit runs three replicas, and Envoy carries traffic"):
        traced = hosts[2]
        traced.sh(f"install -d -o chancery $(dirname {TRACE}); mount -t tmpfs none $(dirname {TRACE})")
        # Logs what the unit forbids, and the calls whose arguments it restricts. A `?` allows for other architectures.
        hidden = ",?".join(sorted(allowed_calls() - {"socket", "socketpair", "mmap", "mprotect"}))
        traced.write(
            "/run/units/chancery.service.wrapper", f"strace -D -f --seccomp-bpf -o {TRACE} -e trace=!?{hidden}\n"
        )
        cluster(lab, hosts, "/usr/local", 1)

    with check("a replica makes no system call that the unit forbids"):
        traced.sh("systemctl stop chancery")
        trace = traced.sh(f"cat {TRACE}")
        equal(set(re.findall(r"^\d+ +(\w+)\(", trace, re.M)) - allowed_calls(), set())
        families = set(re.findall(r"socket(?:pair)?\((\w+)", trace))
        equal(families - set(re.findall(r"AF_\w+", UNIT)), set())
        equal("AF_INET" in families, True)
        equal(re.findall(r".*(?:PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC).*", trace), [])
    for host in hosts:
        host.sh("systemctl stop chancery")


def package(lab: Lab) -> None:
    hosts = [server(lab, f"deb-{number}", f"10.2.0.1{number}") for number in (1, 2, 3)]
    first, _, last = hosts
    with check("the package installs with a man page, completions, a user and a valid unit, and starts nothing"):
        for host in hosts:
            host.sh("dpkg --install packages/*.deb")
        installed(first, "/usr")
        equal(first.sh("dpkg --verify chancery"), "")
        refused(first.shell("systemctl is-active chancery || systemctl is-enabled chancery"), "disabled")

    with check("systemd rates the unit's exposure at 2 of 10 or less"):
        first.sh("systemd-analyze security --offline=true --threshold=20 chancery.service")

    with check("the stock configuration is a cluster of one"):
        last.sh("systemctl start chancery")
        eventually(lambda: equal(json.loads(last.sh("chancery cluster -o json"))["leader"], "a"))
        equal(last.sh("systemctl stop chancery; stat -c '%U %a' /var/lib/chancery"), "chancery 700\n")
        last.sh("rm -r /var/lib/chancery")

    with check("the package's unit runs three replicas, and Envoy carries traffic"):
        cluster(lab, hosts, "/usr", 2)

    with check("an upgrade keeps the configuration, and restarts the replica"):
        pid = last.sh("cat /run/units/chancery.service.pid")
        last.sh("dpkg --install packages/*.deb")
        equal(last.sh("systemctl is-active chancery; cat /run/units/chancery.service.pid") == pid, False)
        contains(chancery(last, "get"), "shop")

    with check("purging stops the replica, keeps its data and keys, and says so"):
        contains(last.sh("dpkg --purge chancery"), "data is kept in /var/lib/chancery")
        last.sh("test -s /var/lib/chancery/member; test -s /etc/chancery/data.keys")
        equal(last.sh("systemctl is-active chancery || echo stopped"), "stopped\n")
        equal(last.sh("find /etc/systemd /lib/systemd /usr/bin /etc/chancery/ -name 'chancery?*'"), "")


def main(lab: Lab) -> None:
    with check("scripts/package makes an archive and a package that match their checksums"):
        listed = run(["env", "-C", lab.packages(), "sha256sum", "--check", "SHA256SUMS"])
        equal(re.findall(r"(tar\.gz|deb): OK", listed), ["tar.gz", "deb"])

    with check("scripts/package refuses what is not a chancery"):
        refused([ROOT / "scripts/package", "--binary", "/bin/true", "--out", lab.dir], "is not a chancery")
        refused([ROOT / "scripts/package", "--binary"], "usage:")

    with check("the chart's version is the program's"):
        version = run([lab.binary, "--version"]).split()[1]
        contains((ROOT / "deploy/helm/chancery/Chart.yaml").read_text(), f"appVersion: {version}\n")

    archive(lab)
    package(lab)
