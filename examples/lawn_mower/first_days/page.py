"""The demo's result in words, for the page and for the terminal."""

from __future__ import annotations

from edgepc.report.content import Headline, Picture, Report, Section, Table, counted, listed
from examples.lawn_mower.first_days.outcome import AFTER, BEFORE, GARDENS, STONE, Outcome, delay_after_stone
from examples.lawn_mower.first_days.story import FALSE_ALARMS
from examples.lawn_mower.first_days.world import STONE_AT
from examples.lawn_mower.physics import SECONDS


def events(outcome: Outcome) -> list[str]:
    story = outcome.story
    taught = sum(exchange.rows for exchange in story.exchanges)
    on_cobbles, elsewhere = outcome.novel_shares(BEFORE)
    points = [
        f"Day 1, with no labels: {_about_the_day(outcome, BEFORE)}",
        f"The factory never saw cobbles. The mower called {on_cobbles:.0%} of them novel, and "
        f"{elsewhere:.0%} of the other ground. It is set to allow {FALSE_ALARMS:.0%}.",
        f"That evening it learned {story.guessed} of the day's {SECONDS} seconds by guessing. Then it asked "
        f"{counted(len(story.exchanges), 'question')}, and the answers labelled {taught} seconds.",
    ]
    for exchange in story.exchanges:
        if exchange.undone:
            points.append(
                f"The owner once pressed {exchange.slip} for {exchange.answer}. "
                f"Undo took those {exchange.undone.rows} seconds back."
            )
    points.append(f"Day 2, after a restart: {_about_the_day(outcome, AFTER)}")
    return [*points, f"Day 3: a stone chipped the blade. {_about_the_fault(outcome)}"]


def _about_the_day(outcome: Outcome, day: int) -> str:
    alarm = outcome.flags(day, "alarm")
    about_alarm = f"the alarm on for {alarm.mean():.0%} of the time" if alarm.any() else "no alarm"
    return f"{outcome.accuracy(day):.0%} of the ground was named right, with {about_alarm}."


def _about_the_fault(outcome: Outcome) -> str:
    alarm = outcome.flags(STONE, "alarm")
    delay = delay_after_stone(alarm)
    if delay is None:
        return "No alarm was raised."
    if delay == 0:
        return "The alarm was on already."
    causes = outcome.story.days[STONE][STONE_AT + delay - 1].causes
    sentences = [
        f"The alarm came {delay} s later, and named {listed(causes, 3)}.",
        f"It was on for {alarm[STONE_AT:].mean():.0%} of the time that was left.",
    ]
    if drift_delay := delay_after_stone(outcome.drifting(STONE)):
        sentences.append(f"Drift was reported after {drift_delay} s.")
    return " ".join(sentences)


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


def report(outcome: Outcome, picture: Picture, seed: int) -> Report:
    delay = delay_after_stone(outcome.flags(STONE, "alarm"))
    on_cobbles, elsewhere = outcome.novel_shares(BEFORE)
    return Report(
        title="The lawn mower",
        subtitle=(
            f"Simulated data, seed {seed}. A model is trained in {counted(GARDENS, 'garden')}. "
            "Then a mower takes it to a garden with a cobbled yard."
        ),
        headlines=[
            Headline("Before", f"{outcome.accuracy(BEFORE):.0%}", "right, as it left the factory"),
            Headline("New ground", f"{on_cobbles:.0%}", f"novel, and {elsewhere:.0%} of the rest"),
            Headline("Questions", str(len(outcome.story.exchanges)), "one wrong answer undone"),
            Headline("After", f"{outcome.accuracy(AFTER):.0%}", "right, on the next day"),
            Headline("Blade fault", f"{delay} s" if delay else "-", "until the alarm"),
        ],
        sections=[
            Section(
                "Three days",
                "Each square of a map is the answer for one second of raw IMU, wheel and blade signals. "
                "A second is novel if it is unlike what the mower knows. The alarm judges about the "
                "last 10 seconds, and drift the last 50.",
                picture=picture,
                wide=True,
            ),
            Section("What happened", points=events(outcome)),
            Section("The questions", table=questions(outcome)),
        ],
    )
