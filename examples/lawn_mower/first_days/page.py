"""The demo's result in words, for the page and for the terminal."""

from __future__ import annotations

from edgepc.report.content import Headline, Picture, Report, Section, Table, counted, listed, percent
from examples.lawn_mower.first_days.outcome import AFTER, BEFORE, STONE, Outcome
from examples.lawn_mower.first_days.world import STONE_AT
from examples.lawn_mower.physics import SECONDS


def events(outcome: Outcome) -> list[str]:
    story = outcome.story
    taught = sum(exchange.rows for exchange in story.exchanges)
    novel_on_cobbles = outcome.share_on_new_ground(BEFORE, "novel")
    novel_elsewhere = outcome.share_on_new_ground(BEFORE, "novel", new=False)
    points = [
        f"Day 1, with no labels: {outcome.accuracy(BEFORE):.0%} of the seconds were named right.",
        f"The factory never saw cobbles. {novel_on_cobbles:.0%} of the seconds on "
        f"them were called novel, and {novel_elsewhere:.0%} of the others.",
        f"That evening the mower learned {story.guessed} of {SECONDS} seconds by guessing. Then it asked "
        f"{counted(len(story.exchanges), 'question')}, and the answers labelled {taught} seconds.",
    ]
    for exchange in story.exchanges:
        if exchange.undone:
            points.append(
                f"The owner once pressed {exchange.slip} for {exchange.answer}. "
                f"Undo took those {exchange.undone.rows} seconds back."
            )
    points.append(
        f"Day 2, after a restart: {outcome.accuracy(AFTER):.0%} right, "
        f"with the alarm on for {outcome.flags(AFTER, 'alarm').mean():.0%} of the time."
    )
    return [*points, f"Day 3: a stone chipped the blade. {_about_the_fault(outcome)}"]


def _about_the_fault(outcome: Outcome) -> str:
    alarm = outcome.fault_alarm()
    if alarm is None:
        return "No alarm was raised."
    delay, prediction = alarm
    share = outcome.flags(STONE, "alarm")[STONE_AT:].mean()
    causes = f" It named {listed(prediction.causes, 3)}." if prediction.causes else ""
    return f"The alarm was on {delay} s later, and for {share:.0%} of the time that was left.{causes}"


def questions(outcome: Outcome) -> Table:
    rows = []
    for number, exchange in enumerate(outcome.story.exchanges, start=1):
        question = exchange.question
        answer = f"{exchange.slip} (undone), then {exchange.answer}" if exchange.slip else exchange.answer
        rows.append(
            [str(number), f"{_clock(question.start)} to {_clock(question.end)}", str(question.guess), answer]
        )
    return Table(["", "what was I on at", "my guess", "the owner's answer"], rows, (0,))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}"


def report(outcome: Outcome, picture: Picture, seed: int, gardens: int) -> Report:
    alarm = outcome.fault_alarm()
    return Report(
        title="The lawn mower",
        subtitle=(
            f"Simulated data, seed {seed}. A model is trained in {counted(gardens, 'garden')}. "
            "Then a mower takes it to a garden with a cobbled yard."
        ),
        headlines=[
            Headline("Before", percent(outcome.accuracy(BEFORE)), "right, as it left the factory"),
            Headline("Questions", str(len(outcome.story.exchanges)), "one answered wrongly, and undone"),
            Headline("After", percent(outcome.accuracy(AFTER)), "right, on the next day"),
            Headline("Blade fault", f"{alarm[0]} s" if alarm else "missed", "until the alarm"),
        ],
        sections=[
            Section(
                "Three days",
                "Each square of a map is the answer for one second of raw IMU, wheel and blade signals.",
                picture=picture,
                wide=True,
            ),
            Section("What happened", points=events(outcome)),
            Section("The questions", table=questions(outcome)),
        ],
    )
