"""Learns a server's services through reflection alone, calls CSDS with what it learnt, and writes both as JSON."""

import json
import sys
from pathlib import Path

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

CSDS = "envoy.service.status.v3.ClientStatusDiscoveryService"


def connected_nodes(channel: grpc.Channel, pool: DescriptorPool) -> list[str]:
    method = pool.FindServiceByName(CSDS).methods_by_name["FetchClientStatus"]
    fetch: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{CSDS}/{method.name}")
    reply = fetch(GetMessageClass(method.input_type)().SerializeToString(), timeout=60)
    status = GetMessageClass(method.output_type).FromString(reply)
    return [client.node.id for client in status.config]  # type: ignore[attr-defined]


def main(address: str, output: Path) -> None:
    with grpc.insecure_channel(address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        services = {name: list(pool.FindServiceByName(name).methods_by_name) for name in database.get_services()}
        output.write_text(json.dumps({"services": services, "nodes": connected_nodes(channel, pool)}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
