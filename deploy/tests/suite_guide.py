"""Follows docs/production.md from a workstation, with the DNS records that it lists."""

import json

from checks import Json, blocks, check, contains, equal, eventually, refused, run
from hosts import Host, Lab, get

PAGE = "production.md"
# One shell session, in several processes.
RESUME, SUSPEND = "touch /run/session; source /run/session", "{ umask -p; export -p; declare -f; } >/run/session"


class Guide:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.machines, self.followed = lab, dict[str, Host](), list[str]()
        self.workstation = Host(lab, "workstation", "10.0.0.2").as_server()
        for package in lab.packages().glob("*.deb"):
            self.workstation.mount(package, f"/root/{package.name}")

    def provide(self, heading: str) -> None:
        """Publishes a section's records, and makes a machine for each new address."""
        [zone] = blocks(PAGE, heading, "dns")
        records = [(line.split()[0].rstrip("."), line.split()[-1]) for line in zone.splitlines()]
        self.lab.publish(records)
        for name, address in records:
            if all(machine.address != address for machine in self.machines.values()):
                name = name.split(".")[0]
                self.machines[name] = Host(self.lab, name, address).as_server()

    def follow(self, heading: str) -> str:
        self.followed += blocks(PAGE, heading)
        return "".join(self.workstation.sh(f"{RESUME}\n{block}\n{SUSPEND}") for block in blocks(PAGE, heading))

    def type(self, command: str) -> str:
        return self.workstation.sh(f"{RESUME}\n{command}")

    def json(self, arguments: str) -> Json:
        return json.loads(self.type(f"chancery {arguments} -o json"))

    def voters(self) -> dict[str, str]:
        members = self.json("cluster")["members"]
        return {member["name"]: member["region"] for member in members if member["role"] in ("leader", "follower")}

    def proxy_is_at(self, replicas: str) -> None:
        found = [(proxy["state"], proxy["replica"] in replicas) for proxy in self.json("proxies")["proxies"]]
        equal(found, [("synced", True)])

    def moves_traffic(self, address: str, reply: str) -> None:
        eventually(lambda: self.type(f"chancery endpoints set --snapshot shop catalog {address}:8000"))
        eventually(lambda: equal(run(self.workstation.command(get("http://proxy.example.com:10001"))), reply))

    def certificate(self, name: str) -> str:
        return self.type(f"openssl s_client -connect {name}.example.com:18080 </dev/null | openssl x509")


def one_region(guide: Guide) -> None:
    with check("three empty machines become a cluster behind one name"):
        guide.provide("Machines")
        guide.machines["proxy"].mount(guide.lab.envoy, "/usr/local/bin/envoy")
        guide.follow("Secrets")
        guide.follow("Replicas")
        eventually(lambda: equal(guide.voters(), {"a": "eu", "b": "eu", "c": "eu"}))

    with check("Envoy carries traffic, with a snapshot that a limited token wrote"):
        guide.follow("A first snapshot")
        contains(guide.follow("A proxy"), "blue")
        eventually(lambda: guide.proxy_is_at("abc"))
        contains(guide.type("chancery history shop"), "shop-pipeline")

    with check("the API needs a token, the other ports a certificate, and the disks hold no plain configuration"):
        trust = ["--cacert", "certs/ca.pem"]
        refused(guide.workstation.command(get("https://chancery.example.com:18080/v1/snapshots", *trust)), "401")
        for port in (18000, 18100):
            connect = f"openssl s_client -quiet -CAfile certs/ca.pem -connect chancery.example.com:{port}"
            refused(guide.workstation.shell(connect), "certificate required")
        equal(guide.machines["a"].sh("grep -rl HttpConnectionManager /var/lib/chancery || [ $? = 1 ]"), "")

    with check("a change reaches Envoy after its replica's machine is cut off"):
        lost = guide.machines[guide.json("proxies")["proxies"][0]["replica"]]
        lost.connect(False)
        guide.moves_traffic("10.1.0.31", "green")
        lost.connect(True)


def three_regions(guide: Guide) -> None:
    with check("the cluster spreads over three regions, with its leader and the proxy in the first"):
        guide.provide("Three regions")
        contains(guide.follow("Three regions"), "green")
        eventually(lambda: equal(guide.voters(), {"a": "eu", "b": "eu", "d": "us", "e": "us", "f": "ap"}))
        eventually(lambda: equal(guide.json("cluster")["survives_region_loss"], True))
        eventually(lambda: equal(guide.json("cluster")["leader"] in ("a", "b"), True))
        eventually(lambda: guide.proxy_is_at("ab"))

    with check("replicas present renewed certificates without a restart"):
        before = guide.certificate("a")
        guide.follow("Renewing certificates")
        renewed = guide.type("openssl x509 -in certs/member-a.pem")
        equal(renewed == before, False)
        eventually(lambda: equal(guide.certificate("a"), renewed))

    with check("an upgrade restarts every replica"):
        pid = "cat /run/units/chancery.service.pid"
        before_upgrade = {name: guide.machines[name].sh(pid) for name in "abdef"}
        equal(guide.follow("Upgrading").count("\nshop "), 5)
        equal([name for name, old in before_upgrade.items() if guide.machines[name].sh(pid) == old], [])

    with check("a change reaches Envoy after both replicas of its region are cut off"):
        for name in "ab":
            guide.machines[name].connect(False)
        guide.moves_traffic("10.1.0.30", "blue")


def main(lab: Lab) -> None:
    guide = Guide(lab)
    lab.backend("10.1.0.30", "blue")
    lab.backend("10.1.0.31", "green")
    one_region(guide)
    three_regions(guide)
    with check("no command of the guide was left out"):
        equal(guide.followed, blocks(PAGE, "*"))
