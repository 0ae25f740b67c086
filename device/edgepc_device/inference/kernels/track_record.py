"""The track record: what labelled rows have shown so far, beside the statistics that they went into.

It is `Memory.track_record`, which `Engine.record` shows. Kernels keep it up row by row. When something in
it needs more than arithmetic, they set REVIEW and stop, and the rule takes over.

A run is a series of consecutive rows with one label. Its rows are alike, so they are not separate verdicts.
"""

# The record starts with entries about the whole device.
(
    IS_KEPT,  # 1 if a rule reviews the record. Otherwise the kernels only follow trust, and never stop
    REVIEW,  # 1 if the rule must look at the record before the next row
    LEARNED,  # rows since the schedule of poolings began
    POOLING_DUE,  # the value of LEARNED at which the rule pools next
    AGEING_DUE,  # the value of UNFORGOTTEN at which the rule lets a class forget
    RUN_LABEL,  # the class of the current run plus 1, so that 0 is none
    RUN_TRUST,  # the trust when the run began
    LENT_TRUST,  # the log-odds of trust that guesses were given, and that no label has earned
    RUN_OBJECTIONS,  # those that the run has raised
    DOUBTED,  # rows since the run's label was first doubted, or 0
    USUAL_FIT,  # the running mean of a complete row's log-value in its own class of the local branch
    FIT_ROWS,  # how many rows that is the mean of
    SURPRISE,  # the evidence, in nats, that mistakes have become more frequent
) = range(13)
HEAD_SIZE = 16

# Then come tables with an entry for each class. They count rows by their worth.
(
    TAUGHT,  # rows learned
    GROWTH_DUE,  # the value of TAUGHT at which a young class gets a larger prior; infinite if it is grown
    UNFORGOTTEN,  # rows learned since the class last forgot
    LOST_TRUST,  # the log-odds of trust that its rows have cost, and not won back
    OBJECTIONS,  # rows that the factory wrongly claimed for this class, less those that it claimed rightly
    OVERRULED,  # 1 if the factory is to have no weight in this class
) = range(6)
TABLES = 8

SURPRISED = 8.0  # the SURPRISE that shows a change. Two mistakes reach it after a perfect record
