"""Streaming a season to a real agent process, and cutting its power half-way."""

from __future__ import annotations

import json
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from examples.lawn_mower.factory import AGENT, ONE_THREAD
from examples.lawn_mower.garden import NAMES
from examples.lawn_mower.story import Season

SAVE_EVERY = 60  # seconds of mowing. The agent's own timer would hardly fire at this speed

Reply = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Transcript:
    windows: dict[int, Reply]  # by the second that each covers
    acknowledged: int  # updates that were on disk at the power cut
    restored: int  # updates that the agent had when it came back
    learned: int  # updates at the end


def messages(season: Season) -> tuple[bytes, bytes]:
    """The agent's input before and after the power cut: each sensor's samples, late labels and saves."""
    times = []
    lines = []
    for log in season.drive.logs.values():
        samples = log.to_json(orient="records", lines=True, double_precision=4).splitlines()
        lines += [f'{{"t":{t:.2f},"signals":{s}}}\n' for t, s in zip(log.index, samples, strict=True)]
        times += log.index.tolist()
    others: list[tuple[int, Reply]] = [
        (label.arrives, {"from": label.start, "to": label.end, "label": NAMES[label.surface]})
        for label in season.labels
    ]
    others += [(time, {"op": "save"}) for time in range(SAVE_EVERY, season.seconds, SAVE_EVERY)]
    lines += [json.dumps(message) + "\n" for _, message in others]
    times += [time for time, _ in others]
    order = np.argsort(times, kind="stable")
    before, after = (
        "".join(lines[index] for index in half.tolist()).encode()
        for half in np.split(order, [np.count_nonzero(np.array(times) < season.power_cut)])
    )
    return before, after


def stream(bundle: Path, state: Path, halves: tuple[bytes, bytes]) -> Transcript:
    """Run the agent on a state folder that is new, and write its replies and its log beside that."""
    with state.with_suffix(".log").open("wb") as log:
        before = _run_agent(bundle, state, halves[0], log, signal.SIGKILL)
        after = _run_agent(bundle, state, b'{"op":"status"}\n' + halves[1], log, signal.SIGTERM)
    state.with_suffix(".jsonl").write_text("".join(json.dumps(reply) + "\n" for reply in before + after))
    return Transcript(
        windows={round(reply["t"]) - 1: reply for reply in before + after if "proba" in reply},
        acknowledged=max(reply["updates"] for reply in before if reply.get("op") == "save"),
        restored=after[0]["updates"],
        learned=after[-1]["updates"],
    )


def _run_agent(bundle: Path, state: Path, lines: bytes, log: IO[bytes], stop: int) -> list[Reply]:
    command = [*AGENT, str(bundle), "--state", str(state)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=ONE_THREAD) as agent:
        assert agent.stdin and agent.stdout
        threading.Thread(target=_write, args=(agent.stdin, lines + b'{"op":"status","id":"end"}\n')).start()
        replies = []
        for line in agent.stdout:
            replies.append(json.loads(line))
            if replies[-1].get("id") == "end":
                agent.send_signal(stop)
                return replies
    raise SystemExit(f"the agent stopped early: see {log.name}")


def _write(pipe: IO[bytes], lines: bytes) -> None:
    with suppress(BrokenPipeError):  # The reader reports an agent that has stopped.
        pipe.write(lines)
        pipe.flush()
