"""Runs the services of deploy/compose as `docker compose config` describes them, but for Grafana."""

import json
import re
import shutil
from graphlib import TopologicalSorter
from pathlib import Path

from checks import ROOT, Failed, Json, check, contains, equal, eventually, refused, run
from containers import Container, from_dockerfile
from hosts import Host, Lab, get

FOLDER = ROOT / "deploy/compose"


def create(lab: Lab, name: str, address: str, service: dict[str, Json]) -> Container:
    match service["image"].split(":")[0]:
        case "chancery":
            container = from_dockerfile(lab, name, address)
        case "envoyproxy/envoy":
            container = Container(Host(lab, name, address))
            container.host.mount(lab.envoy, "/usr/local/bin/envoy")
        case "prom/prometheus":
            container = Container(Host(lab, name, address), "65534:65534", ["prometheus"])
            container.host.sh("install -d -o 65534 /prometheus")
        case _:
            container = Container(Host(lab, name, address))
    container.user = service.get("user", container.user)
    container.entrypoint = service["entrypoint"] or container.entrypoint
    container.environment = service.get("environment", {})
    container.capabilities = service.get("cap_add", [])
    for mount in service["volumes"]:
        source = Path(mount["source"]) if mount["type"] == "bind" else lab.dir / "volumes" / mount["source"]
        if mount["type"] == "volume" and not source.exists():
            source.mkdir(parents=True)
            in_image = container.host.root / mount["target"].lstrip("/")
            if in_image.exists():
                shutil.chown(source, in_image.stat().st_uid, in_image.stat().st_gid)
                shutil.copymode(in_image, source)
        container.host.mount(source, mount["target"], writable=not mount.get("read_only"))
    container.seal()
    return container


def up(services: dict[str, Json], containers: dict[str, Container]) -> None:
    def healthy(name: str) -> None:
        eventually(lambda: run(containers[name].command(services[name]["healthcheck"]["test"][1:])))

    needs = {name: service.get("depends_on", {}) for name, service in services.items()}
    for name in TopologicalSorter(needs).static_order():
        for other, need in needs[name].items():
            if need["condition"] == "service_healthy":
                healthy(other)
            else:
                equal(containers[other].wait(), 0)
        if name != "grafana":
            containers[name].start(services[name]["command"] or [])
    equal(containers["example"].wait(), 0)


def setting(file: str, key: str) -> str:
    found = re.search(rf"^ *{key}: (.*)$", (FOLDER / file).read_text(), re.M)
    if not found:
        raise Failed(f"{file} has no {key}")
    return found[1]


def main(lab: Lab) -> None:
    with check("docker compose accepts the file, which confines every service and publishes only on loopback"):
        no_engine = ["env", f"DOCKER_HOST=unix://{lab.dir}/no-engine"]
        config = run([*no_engine, "docker-compose", "--project-directory", FOLDER, "config", "--format", "json"])
        services = json.loads(config)["services"]
        equal({port["host_ip"] for it in services.values() for port in it.get("ports", [])}, {"127.0.0.1"})
        equal({(it["read_only"], *it["cap_drop"]) for it in services.values()}, {(True, "ALL")})
        build = services["secrets"]["build"]
        equal(Path(build["context"], build["dockerfile"]), ROOT / "deploy/Dockerfile")

    with check("the image is built with the Rust that the workspace asks for"):
        [version] = re.findall(r'^rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)
        contains((ROOT / "deploy/Dockerfile").read_text(), f"FROM rust:{version}-bookworm")

    addresses = {name: f"10.1.0.{number}" for number, name in enumerate(services, 2)}
    containers = {name: create(lab, name, addresses[name], service) for name, service in services.items()}
    networks = {name: service.get("networks", {}).get("default") or {} for name, service in services.items()}
    lab.publish([(it, addresses[name]) for name in services for it in [name, *networks[name].get("aliases", [])]])
    replica, grafana = containers["a"], containers["grafana"]

    def envoy_says(reply: str) -> None:
        eventually(lambda: equal(run(grafana.command(get("http://envoy:10000"))), reply))

    with check("the services start from empty volumes, and Envoy serves the example and a change to it"):
        up(services, containers)
        envoy_says("Hello from Chancery\n")
        changed = (FOLDER / "edge.yaml").read_text().replace("Hello", "Goodbye")
        run(replica.command(["chancery", "apply", "-f", "-", "--wait", "--retry-for", "60s"]), changed)
        envoy_says("Goodbye from Chancery\n")

    with check("the API needs a token, and each service has only its own secrets"):
        refused(replica.command(get("https://a:18080/v1/snapshots", "--cacert", "/secrets/ca.pem")), "401")
        for name, files in {
            "a": "ca.pem data.keys member-compose.key member-compose.pem root.token",
            "envoy": "bootstrap.yaml ca.pem proxy-edge.key proxy-edge.pem",
            "prometheus": "ca.pem",
            "grafana": "password",
        }.items():
            equal(run(containers[name].command(["ls", "/secrets"])).split(), files.split())

    with check("Grafana's data source is a Prometheus that has the alert rules and scrapes three replicas over TLS"):
        api = setting("grafana/datasource.yml", "url") + "/api/v1"
        query = get(f"{api}/query", "--data-urlencode", 'query=chancery_raft_has_leader{job="chancery"} == 1')
        eventually(lambda: equal(len(json.loads(run(grafana.command(query)))["data"]["result"]), 3))
        contains(run(grafana.command(get(f"{api}/rules"))), "ChanceryNoLeader")

    with check("Grafana's user can read its password and both dashboards"):
        equal(len(run(grafana.command(["cat", grafana.environment["GF_SECURITY_ADMIN_PASSWORD__FILE"]]))), 65)
        dashboards = run(grafana.command(["sh", "-c", f"cat {setting('grafana/dashboards.yml', 'path')}/*.json"]))
        equal(sorted(re.findall(r'"uid": "chancery-([\w-]+)"', dashboards)), ["cluster-health", "push-latency"])

    with check("a second `up` keeps the token, the data and the change"):
        token = run(replica.command(["cat", "/secrets/root.token"]))
        for container in containers.values():
            container.stop()
        up(services, containers)
        equal(run(replica.command(["cat", "/secrets/root.token"])), token)
        envoy_says("Goodbye from Chancery\n")
