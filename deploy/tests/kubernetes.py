"""A real Kubernetes control plane on the suite's loopback, and a stand-in for the kubelets and the cluster's DNS."""

import base64
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from checks import Failed, Json, equal, eventually, run
from containers import Container, from_dockerfile
from hosts import Lab, get

ZONE = "topology.kubernetes.io/zone"
# Uneven, so that spreading over nodes alone would not spread over zones.
NODES = {"west-1": "west", "west-2": "west", "west-3": "west", "west-4": "west", "north-1": "north", "east-1": "east"}


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run(["kubectl", *arguments], stdin)


def start_control_plane(lab: Lab) -> None:
    folder, server, token = lab.dir / "kubernetes", "https://127.0.0.1:6443", os.urandom(16).hex()
    folder.mkdir()
    key, config = folder / "accounts.key", folder / "config"
    run(["openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", key])
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": server, "certificate-authority": str(folder / "apiserver.crt")}
    kubeconfig = {
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    }
    config.write_text(json.dumps(kubeconfig))
    config.chmod(0o600)
    os.environ["KUBECONFIG"] = str(config)

    lab.start("etcd", ["etcd", f"--data-dir={folder}/etcd"])
    api_server = [
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-issuer={server}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        # No kubelet reports that a node is ready.
        "--disable-admission-plugins=TaintNodesByCondition",
    ]
    lab.start("kube-apiserver", api_server)
    eventually(lambda: run(get(f"{server}/readyz", "--cacert", folder / "apiserver.crt", "--oauth2-bearer", token)))
    alone = [f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0"]
    controllers = "statefulset,persistentvolume-binder,pvc-protection,serviceaccount,disruption"
    binder = "--pvclaimbinder-sync-period=1s"
    lab.start("kube-controller-manager", ["kube-controller-manager", *alone, f"--controllers={controllers}", binder])
    lab.start("kube-scheduler", ["kube-scheduler", *alone])

    room = {"capacity": {"cpu": "8", "memory": "8Gi", "pods": "9"}}
    items: list[dict[str, Json]] = []
    for node, zone in NODES.items():
        labels = {"kubernetes.io/hostname": node, ZONE: zone}
        items.append({"kind": "Node", "metadata": {"name": node, "labels": labels}, "status": room})
    for number in range(6):
        volume = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/unused"}}
        items.append({"kind": "PersistentVolume", "metadata": {"name": f"disk-{number}"}, "spec": volume})
    kubectl("create", "-f", "-", stdin="".join(json.dumps({"apiVersion": "v1", **item}) for item in items))


@dataclass
class Pod:
    manifest: Json
    container: Container
    ready: bool = False


class Kubelets:
    """Runs the pods of one namespace. Nothing happens between calls of `settle`."""

    def __init__(self, lab: Lab, namespace: str) -> None:
        self.lab, self.namespace, self.pods = lab, namespace, dict[str, Pod]()

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return kubectl("--namespace", self.namespace, *arguments, stdin=stdin)

    def settle(self, replicas: int) -> None:
        def settled() -> None:
            self.step()
            equal([pod.ready for pod in self.pods.values()], [True] * replicas)

        eventually(settled)

    def step(self) -> None:
        items = json.loads(self.kubectl("get", "pods,services,secrets,configmaps,pvc", "-o", "json"))["items"]
        objects = {(item["kind"], item["metadata"]["name"]): item for item in items}
        for (kind, name), item in objects.items():
            if kind == "Pod" and "deletionTimestamp" in item["metadata"]:
                if name in self.pods:
                    self.pods.pop(name).container.stop()
                self.kubectl("delete", "pod", name, "--force", "--wait=false")
            elif kind == "Pod" and "nodeName" in item["spec"] and name not in self.pods:
                self.pods[name] = Pod(item, self.start(item, objects))
        services = [item for item in items if item["kind"] == "Service"]
        self.lab.publish(self.records(services))
        for name, pod in self.pods.items():
            if not pod.ready and self.passes_probes(pod):
                self.report(name, ready=True)
        self.lab.publish(self.records(services))

    def report(self, name: str, ready: bool) -> None:
        self.pods[name].ready = ready
        # With a time long past, the StatefulSet's minReadySeconds have run out at once.
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": "2020-01-01T00:00:00Z"}
        status = {"status": {"phase": "Running", "conditions": [condition]}}
        self.kubectl("patch", "pod", name, "--subresource=status", "--patch", json.dumps(status))

    def records(self, services: list[Json]) -> list[tuple[str, str]]:
        records = []
        for service in services:
            name, spec = service["metadata"]["name"], service["spec"]
            domain = f"{name}.{self.namespace}.svc.cluster.local"
            for pod in self.pods.values():
                selected = spec["selector"].items() <= pod.manifest["metadata"]["labels"].items()
                if spec["clusterIP"] == "None" and selected and (pod.ready or spec.get("publishNotReadyAddresses")):
                    records.append((domain, pod.container.host.address))
                    if pod.manifest["spec"]["subdomain"] == name:
                        records.append((f"{pod.manifest['spec']['hostname']}.{domain}", pod.container.host.address))
        return records

    def passes_probes(self, pod: Pod) -> bool:
        [spec] = pod.manifest["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            probe, address = spec[kind]["httpGet"], pod.container.host.address
            try:
                # A kubelet does not verify the certificate either.
                run(get(f"{probe['scheme']}://{address}:{ports[probe['port']]}{probe['path']}", "--insecure"))
            except Failed:
                return False
        return True

    def start(self, pod: Json, objects: dict[tuple[str, str], Json]) -> Container:
        [spec], security = pod["spec"]["containers"], pod["spec"]["securityContext"]
        # A pod that comes back has another address.
        container = from_dockerfile(self.lab, pod["metadata"]["name"], f"10.244.0.{len(self.lab.hosts) + 1}")
        container.user, container.groups = f"{security['runAsUser']}:{security['runAsGroup']}", [security["fsGroup"]]
        for variable in spec["env"]:
            field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "").removeprefix("metadata.")
            container.environment[variable["name"]] = pod["metadata"][field] if field else variable["value"]
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in spec["volumeMounts"]:
            folder = self.volume(volumes[mount["name"]], pod["metadata"]["uid"], objects)
            for path in (folder, *folder.iterdir()):
                os.chown(path, -1, security["fsGroup"])
            container.host.mount(folder, mount["mountPath"], writable=not mount.get("readOnly"))
        container.seal()
        container.start([re.sub(r"\$\((\w+)\)", lambda it: container.environment[it[1]], arg) for arg in spec["args"]])
        return container

    def volume(self, volume: Json, pod: str, objects: dict[tuple[str, str], Json]) -> Path:
        if claim := volume.get("persistentVolumeClaim"):
            disk: Path = self.lab.dir / objects["PersistentVolumeClaim", claim["claimName"]]["spec"]["volumeName"]
            (disk / "lost+found").mkdir(0o700, parents=True, exist_ok=True)
            disk.chmod(0o2775)
            return disk
        folder = self.lab.dir / f"{pod}-{volume['name']}"
        folder.mkdir()
        if source := volume.get("secret"):
            files = {name: base64.b64decode(it) for name, it in objects["Secret", source["secretName"]]["data"].items()}
        else:
            source = volume["configMap"]
            files = {name: it.encode() for name, it in objects["ConfigMap", source["name"]]["data"].items()}
        for name, content in files.items():
            (folder / name).write_bytes(content)
            (folder / name).chmod(source["defaultMode"])
        return folder
