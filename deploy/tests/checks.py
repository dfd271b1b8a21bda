"""Named checks, commands that must succeed, and polling."""

import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
DEADLINE_SECONDS = 120
PASSED = "ok     "

T = TypeVar("T")
Command = Sequence[str | Path]
Json = Any


class Failed(Exception):
    pass


@contextmanager
def check(name: str) -> Iterator[None]:
    """A suite's checks build on each other, so the first failure ends it."""
    started = time.monotonic()
    try:
        yield
    except Exception:
        print(f"FAILED {name}")
        raise
    print(f"{PASSED}{name} ({time.monotonic() - started:.1f} s)")


def equal(found: T, expected: T) -> None:
    if found != expected:
        raise Failed(f"expected {expected!r}, found {found!r}")


def contains(text: str, part: str) -> None:
    if part not in text:
        raise Failed(f"expected {part!r} in:\n{text}")


def run(command: Command, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    if done.returncode != 0:
        raise Failed(f"{shlex.join(map(str, command))}\nended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def refused(command: Command, saying: str) -> None:
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    if done.returncode == 0:
        raise Failed(f"{shlex.join(map(str, command))}\nshould have failed")
    contains(done.stdout + done.stderr, saying)


def eventually(attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while True:
        try:
            return attempt()
        except Failed:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def blocks(page: str, heading: str, language: str = "sh") -> list[str]:
    """The code blocks of one section of a page in docs/."""
    text = (ROOT / "docs" / page).read_text()
    found, section = [], ""
    for title, kind, code in re.findall(r"^#+ ([^\n]+)$|^```(\w*)\n(.*?)^```$", text, re.M | re.S):
        section = title or section
        if kind == language and heading in (section, "*"):
            found.append(code)
    if not found:
        raise Failed(f"{page} has no {language} block under {heading!r}")
    return found
