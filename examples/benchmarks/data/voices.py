"""Spoken Arabic Digit, by Bedda and Hammami: 44 men and 44 women say each digit ten times.

A file is ordered by digit and then by speaker, with the men first. A blank line starts an utterance, and each
of its lines is a frame of 13 cepstral coefficients.
"""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pandas as pd

from examples.benchmarks.data.episodes import ShiftSet, Split, rows_of

FILES = ("Train_Arabic_Digit.txt", "Test_Arabic_Digit.txt")  # They have different speakers.
DIGITS = 10
REPETITIONS = 10
EPISODES = 4
OLD_ROWS = 2400
LABELS = 200
STREAM_SPEAKERS = 10
TEST_SPEAKERS = 20


def features(frames: np.ndarray) -> np.ndarray:
    """The mean of each third of an utterance, and the spread of the whole."""
    thirds = [third.mean(axis=0) for third in np.array_split(frames, 3)]
    return np.concatenate([*thirds, frames.std(axis=0)])


def read_utterances(source: Path) -> tuple[np.ndarray, pd.DataFrame]:
    """The features of each utterance, and its `digit`, `speaker` and whether that is a `woman`."""
    rows = []
    facts = []
    first_speaker = 0
    for file in FILES:
        blocks = re.split(r"\n\s*\n", (source / file).read_text().strip())
        rows += [features(np.loadtxt(block.splitlines(), np.float32)) for block in blocks]
        speakers = len(blocks) // (DIGITS * REPETITIONS)
        digit, speaker, _ = np.unravel_index(range(len(blocks)), (DIGITS, speakers, REPETITIONS))
        woman = speaker >= speakers // 2
        facts.append(pd.DataFrame({"digit": digit, "speaker": first_speaker + speaker, "woman": woman}))
        first_speaker += speakers
    return np.array(rows), pd.concat(facts)


def voices_set(source: Path, rng: np.random.Generator) -> ShiftSet:
    """The episodes go from men to women and from women to men in turn."""
    x, facts = read_utterances(source)
    speaker_of_row = facts["speaker"].to_numpy()
    splits = []
    for episode in range(EPISODES):
        is_new = facts["woman"].to_numpy() == (episode % 2 == 0)
        speakers = rng.permutation(np.unique(speaker_of_row[is_new]))
        teachers, others = np.split(speakers, [STREAM_SPEAKERS])
        old = rng.permutation(np.flatnonzero(~is_new))[:OLD_ROWS]
        stream = rng.permutation(rows_of(teachers, speaker_of_row))[:LABELS]
        splits.append(Split(old, stream, rows_of(others[:TEST_SPEAKERS], speaker_of_row)))
    return ShiftSet(x, facts["digit"].to_numpy(), splits)
