import json

import numpy as np
import pytest
from scipy.signal import periodogram

from edgepc_device.frontends.windows import WindowStream
from edgepc_device.model.notes.windows import Signal, WindowSpec

SPEC = WindowSpec(2.0, (Signal.fitted("fast", 100, 1.0, 2.0), Signal.fitted("slow", 5, 1.0, 2.0)))
TIMES = np.arange(1001) / 100


def wave(times, hertz=17):
    return 5 + np.sin(2 * np.pi * hertz * times)


def windows(times, values, stream=None):
    stream = stream or WindowStream(SPEC)
    pushed = (stream.push(t, [(0, v)]) for t, v in zip(times, values, strict=True))
    return [window for window in pushed if window]


def amplitudes(window):
    """The spread and the four bands of the fast signal."""
    return np.exp(window.row[1:6]) - SPEC.signals[0].floor


def test_features_follow_from_the_rate():
    assert SPEC.features == [
        *("fast_level", "fast_spread", "fast_band1", "fast_band2", "fast_band3", "fast_band4"),
        *("slow_level", "slow_spread"),
    ]
    assert SPEC.signals[0].edges == (0, 6.25, 12.5, 25, 50)
    assert Signal.fitted("heat", 0.5, 1.0, 2.0).features == ["heat_level"]
    assert WindowSpec.from_notes(json.loads(json.dumps(SPEC.to_notes()))) == SPEC


def test_features_equal_scipys_periodogram():
    values = np.random.default_rng(0).normal(101325, 2, len(TIMES))
    for index, window in enumerate(windows(TIMES, values)):
        samples = values[200 * index : 200 * index + 200]
        hertz, power = periodogram(samples, 100, scaling="spectrum")
        bands = []
        for low, high in zip(SPEC.signals[0].edges, SPEC.signals[0].edges[1:], strict=False):
            # A frequency on an edge is shared. SciPy does not double the last one, which is half in the band.
            share = np.clip((np.minimum(hertz + 0.25, high) - np.maximum(hertz - 0.25, low)) / 0.5, 0, 1)
            bands.append(np.r_[share[:-1], 2 * share[-1]] @ power)
        assert (window.start, window.end) == (2 * index, 2 * index + 2)
        assert window.row[0] == pytest.approx(samples.mean(), abs=1e-9)
        np.testing.assert_allclose(amplitudes(window), np.sqrt([samples.var(), *bands]), rtol=1e-6)
    assert index == 4


def test_unix_times_cut_the_same_windows():
    values = np.random.default_rng(0).normal(size=len(TIMES))
    rows = [[w.row for w in windows(TIMES + start, values)] for start in (0, 1.75e9 + 0.123)]
    np.testing.assert_allclose(*rows, atol=1e-4)


RANDOM = np.random.default_rng(1)
KEPT = np.sort(RANDOM.choice(TIMES, 900, replace=False))


@pytest.mark.parametrize(
    ("sampled", "stamped"),
    [
        pytest.param(TIMES, TIMES + RANDOM.uniform(-0.012, 0.012, len(TIMES)), id="jitter"),
        pytest.param(TIMES, np.ceil(TIMES * 10) / 10, id="bursts"),
        pytest.param(KEPT, None, id="lost samples"),
        pytest.param(TIMES[TIMES % 2 // 0.6 != 1], None, id="gaps"),
        pytest.param(np.arange(2001) / 200, None, id="twice the rate"),
    ],
)
def test_a_tone_stays_in_its_band(sampled, stamped):
    found = windows(sampled if stamped is None else stamped, wave(sampled))
    assert len(found) >= 4
    for window in found:
        assert amplitudes(window)[[0, 3]] == pytest.approx([0.707, 0.707], abs=0.08)


def test_a_slowed_sensor_has_no_top_band():
    [window, *_] = windows(TIMES[::2], wave(TIMES[::2]))
    assert np.isnan(amplitudes(window)[4]) and amplitudes(window)[3] == pytest.approx(0.707, abs=0.02)


def test_a_dead_sensor_is_missing_and_a_stuck_one_is_finite():
    [window, *_] = windows(TIMES, np.full(len(TIMES), 3.0))
    assert window.missing == ["slow"]
    assert np.isfinite(window.row[:6]).all() and np.isnan(window.row[6:]).all()


@pytest.mark.parametrize("jump", [-1e9, -30, -0.5, 3, 1.7e9])
def test_no_window_spans_a_jump_of_the_clock(jump):
    after = TIMES >= 5
    stream = WindowStream(SPEC)
    found = windows(TIMES + jump * after, after * 1.0, stream)
    assert [window.row[0] for window in found] == [0, 0, 1, 1] and stream.breaks == 1


def test_a_sensor_may_lag_the_others():
    stream, found = WindowStream(SPEC), []
    for index, time in enumerate(TIMES):
        found.append(stream.push(time, [(0, 1.0)]))
        if index % 20 == 0:
            found.append(stream.push(time - 0.7, [(1, 2.0)]))
    assert [window.missing for window in found if window] == [[]] * 5 and stream.breaks == 0


def test_a_clock_that_stands_still_takes_bounded_memory():
    stream = WindowStream(SPEC)
    assert not windows(np.zeros(5000), np.ones(5000), stream)
    assert len(stream._values[0]) < 1000
    assert np.isfinite(stream.push(2.0, [(0, 1.0)]).row[:6]).all()


@pytest.mark.parametrize("notes", [{}, {"seconds": 1, "signals": [3]}, SPEC.to_notes() | {"seconds": 1e9}])
def test_an_unusable_specification_is_refused(notes):
    with pytest.raises(ValueError, match="window"):
        WindowSpec.from_notes(notes)
