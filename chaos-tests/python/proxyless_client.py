"""Calls an xds:/// target over and over, and prints the answer or the failure whenever it differs from the last."""

import sys
import time

import grpc

PAUSE_SECONDS = 0.01
# The test ends this process; the limit is for when the test itself is killed.
LIFETIME_SECONDS = 300


def main(target: str) -> None:
    deadline = time.monotonic() + LIFETIME_SECONDS
    with grpc.insecure_channel(target) as channel:
        who: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/test.Backend/Who")
        last = None
        while time.monotonic() < deadline:
            try:
                answer = who(b"", timeout=60).decode()
            except grpc.RpcError as error:
                answer = f"{error.code()}: {error.details()}"
            if answer != last:
                print(f"answer: {answer}", flush=True)
                last = answer
            time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1])
