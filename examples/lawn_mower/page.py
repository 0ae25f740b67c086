"""The season's result, for the page and for the terminal."""

from __future__ import annotations

import numpy as np

from edgepc.report.content import Headline, Picture, Report, Section, Table, counted, percent
from examples.lawn_mower.garden import BARK, NAMES
from examples.lawn_mower.trial import DEFAULT, Trial


def scores(trial: Trial) -> Table:
    rows = [
        [
            name,
            *(percent(trial.accuracy(a)) for a in vars(answers).values()),
            f"{trial.errors_removed(name):.0%}",
        ]
        for name, answers in trial.answers.items()
    ]
    return Table(["model", "frozen", "adapted", "errors removed"], rows, (1, 2, 3))


def events(trial: Trial) -> list[str]:
    """What the default model's agent did about each thing that happened."""
    record = trial.transcript
    season = trial.season
    points = [
        f"The owner gave {len(season.labels)} late labels, and the agent learned {record.learned} of "
        f"{season.seconds:,} windows from them.",
        f"The agent was killed half-way with {record.acknowledged} updates acknowledged, "
        f"and came back with {record.restored}.",
    ]
    named = min((label.arrives for label in season.labels if label.surface == BARK), default=season.seconds)
    on_bark = {second: reply for second, reply in record.windows.items() if season.truth[second] == BARK}
    if unnamed := [reply["novel"] for second, reply in on_bark.items() if second < named]:
        others = [
            r["novel"] for second, r in record.windows.items() if second < named and second not in on_bark
        ]
        points.append(
            f"The factory never saw bark. Until its first label, {np.mean(unnamed):.0%} of the windows on it "
            f"were called novel, and {np.mean(others):.0%} of the others."
        )
    if known := [reply["label"] == NAMES[BARK] for second, reply in on_bark.items() if second >= named]:
        points.append(f"After that label, the agent named bark in {np.mean(known):.0%} of the windows on it.")
    alarms = sum(reply.get("drift") == "started" for reply in record.windows.values())
    points.append(
        f"The agent raised {counted(alarms, 'drift alarm')}. These wait for a run of unusual windows."
    )
    blind = np.array(["missing" in record.windows.get(second, ()) for second in range(season.seconds)])
    if blind.any():
        accuracy = trial.accuracy(trial.answers[DEFAULT].adapted, blind)
        points.append(f"With the blade's sensor dead, it answered from the others, {accuracy:.0%} right.")
    return points


def _by_surface(trial: Trial) -> Table:
    truth = trial.season.truth
    rows = []
    for surface in np.unique(truth):
        shares = [
            trial.accuracy(answers, truth == surface) for answers in vars(trial.answers[DEFAULT]).values()
        ]
        labelled = sum(label.end - label.start for label in trial.season.labels if label.surface == surface)
        rows.append([NAMES[surface], f"{np.sum(truth == surface):,}", str(labelled), *map(percent, shares)])
    return Table(["surface", "windows", "labelled", "frozen", "adapted"], rows, (1, 2, 3, 4))


def report(trial: Trial, picture: Picture) -> Report:
    season = trial.season
    answers = trial.answers[DEFAULT]
    return Report(
        title="The lawn mower",
        subtitle=(
            f"Simulated data, seed {trial.seed}. A model is trained in {trial.gardens} gardens. Then a mower "
            "takes it to a new one, where the seasons change and its blade wears."
        ),
        headlines=[
            Headline("Frozen", percent(trial.accuracy(answers.frozen)), "right, as it left the factory"),
            Headline("Adapted", percent(trial.accuracy(answers.adapted)), "right, learning on the device"),
            Headline("Errors removed", f"{trial.errors_removed(DEFAULT):.0%}", "over the whole season"),
            Headline(
                "Labelled", f"{trial.transcript.learned / season.seconds:.0%}", "of the windows, all late"
            ),
        ],
        sections=[
            Section(
                "The season",
                "Each square of a map is the default model's answer for one second of raw IMU, wheel and "
                "blade signals. The curves average over one mowing. Below them are the causes of drift, the "
                "labels that came in, and the alarms that the agent raised.",
                picture=picture,
                wide=True,
            ),
            Section(
                "The models",
                "Every window is predicted before it can be learned. Streaming LDA gets the same features "
                "and labels. The Einsum network is initialised by clustering, and trained in torch.",
                table=scores(trial),
            ),
            Section("The default model, by surface", table=_by_surface(trial)),
            Section("What happened", points=events(trial), wide=True),
        ],
    )
