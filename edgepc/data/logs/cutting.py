"""Cutting a recorded run into windows, by playing its samples to the device's own `WindowStream`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgepc_device.frontends.windows import WindowStream
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.notes.windows import WindowSpec

_CHUNK = 16_384  # lines that become Python objects at a time

_Samples = list[tuple[int, float]]  # each signal's place in the specification, with its value


@dataclass(frozen=True, eq=False)
class Track:
    """The signals that share their times: those of one file, or of one topic in it."""

    sensor: str  # the same in every run, such as "imu" or "/imu/data"
    source: str  # what a message calls it, such as the path of its file
    times: Floats  # seconds, in the order of recording
    signals: Mapping[str, Floats]  # a value for each time, or NaN where the signal has no sample


@dataclass(frozen=True, eq=False)
class Cut:
    """The windows of one run."""

    starts: Floats
    ends: Floats
    rows: Floats  # (windows, features)
    breaks: int  # how often a silence or a jump of the clock ended a window early


def cut_run(tracks: Sequence[Track], spec: WindowSpec) -> Cut:
    """The windows that a device would compute from these samples. Signals that `spec` lacks are not used."""
    stream = WindowStream(spec)
    starts = []
    ends = []
    rows = []
    for time, samples in _in_order(tracks, spec):
        if window := stream.push(time, samples):
            starts.append(window.start)
            ends.append(window.end)
            rows.append(np.array(window.row))
    table = np.array(rows).reshape(len(rows), len(spec.features))
    return Cut(np.array(starts), np.array(ends), table, stream.breaks)


def _in_order(tracks: Sequence[Track], spec: WindowSpec) -> Iterator[tuple[float, _Samples]]:
    """The lines of all tracks, in the order in which they would have reached a device."""
    places = {signal.name: place for place, signal in enumerate(spec.signals)}
    tracks = [track for track in tracks if len(track.times) and places.keys() & track.signals.keys()]
    for pieces in zip(*_stretches(tracks, spec.seconds), strict=True):
        times = [track.times[lines] for track, lines in zip(tracks, pieces, strict=True)]
        # By the running maximum, so that each track keeps its own order where its times jitter.
        order = np.argsort(np.concatenate([np.maximum.accumulate(own) for own in times]), kind="stable")
        owners = np.repeat(np.arange(len(pieces)), [len(lines) for lines in pieces])[order]
        lines = np.concatenate(pieces)[order]
        moments = np.concatenate(times)[order]
        for start in range(0, len(order), _CHUNK):
            part = slice(start, start + _CHUNK)
            readers = [
                _samples(track, places, lines[part][owners[part] == owner])
                for owner, track in enumerate(tracks)
            ]
            for owner, time in zip(owners[part].tolist(), moments[part].tolist(), strict=True):
                if samples := next(readers[owner]):
                    yield time, samples


def _stretches(tracks: Sequence[Track], seconds: float) -> list[list[Ints]]:
    """Each track's lines, split wherever its clock jumps back by more than a window."""
    jumps = [np.flatnonzero(np.diff(track.times) < -seconds) + 1 for track in tracks]
    counts = [len(own) for own in jumps]
    if len(set(counts)) > 1:
        jumping = tracks[np.argmax(counts)]
        steady = tracks[np.argmin(counts)]
        line = jumps[np.argmax(counts)][0]
        raise ValueError(
            f"{jumping.source}: the time jumps back from {jumping.times[line - 1]:g} to "
            f"{jumping.times[line]:g}, but {steady.source} jumps less often, so they cannot be lined up. "
            "Sort the file by time, or split it into two runs."
        )
    return [np.split(np.arange(len(track.times)), own) for track, own in zip(tracks, jumps, strict=True)]


def _samples(track: Track, places: Mapping[str, int], lines: Ints) -> Iterator[_Samples]:
    names = [name for name in track.signals if name in places]
    own_places = [places[name] for name in names]
    matrix = np.column_stack([track.signals[name][lines] for name in names]).astype(np.float64)
    gappy = np.isnan(matrix).any(axis=1)
    for values, has_gaps in zip(matrix.tolist(), gappy.tolist(), strict=True):
        samples = list(zip(own_places, values, strict=True))
        yield [(place, value) for place, value in samples if value == value] if has_gaps else samples
