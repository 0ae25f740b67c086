"""`make demo`, as it is. All data here is simulated."""

import re
from unittest import mock

import numpy as np
import pytest

from examples.lawn_mower.first_days import __main__ as demo
from examples.lawn_mower.first_days.outcome import AFTER, BEFORE, STONE, delay_after_stone
from examples.lawn_mower.first_days.world import STONE_AT
from examples.lawn_mower.physics import SECONDS


@pytest.mark.slow
def test_the_demo_tells_its_story(tmp_path, capsys):
    with (
        mock.patch("sys.argv", ["demo", "--out", str(tmp_path)]),
        mock.patch.object(demo, "draw", wraps=demo.draw) as draw,
        mock.patch.object(demo, "logging"),  # Other tests read the device's warnings.
    ):
        demo.main()
    _, outcome = draw.call_args.args

    on_cobbles, elsewhere = outcome.novel_shares(BEFORE)
    assert on_cobbles > 0.4 > 0.1 > elsewhere
    assert outcome.novel_shares(AFTER)[0] < on_cobbles / 2

    exchanges = outcome.story.exchanges
    assert len({exchange.question.id for exchange in exchanges}) == 10
    [slip] = [exchange for exchange in exchanges if exchange.slip]
    assert (slip.undone.label, slip.undone.rows) == (slip.slip, slip.rows)
    assert outcome.accuracy(AFTER) > outcome.accuracy(BEFORE) + 0.2

    alarm = outcome.flags(STONE, "alarm")
    assert 0 < delay_after_stone(alarm) < 30
    assert 0 < delay_after_stone(outcome.drifting(STONE)) < 90
    assert not outcome.flags(STONE, "sure")[alarm].any()

    printed = capsys.readouterr().out
    page = (tmp_path / "index.html").read_text()
    for text in (printed, page):
        assert re.search(r"(?s)novel.*Undo took.*The alarm came \d+ s later.*Drift", text)
        assert "imulated" in text
    assert (tmp_path / "first-days.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("first", "delay"), [(0, 0), (STONE_AT, 1), (STONE_AT + 9, 10), (SECONDS, None)])
def test_an_alarm_that_was_on_before_the_stone_is_no_detection(first, delay):
    assert delay_after_stone(np.arange(SECONDS) >= first) == delay
