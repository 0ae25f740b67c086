"""The numba kernels. They check no bounds: `model/validation.py` has checked every index.

What a row meets, in order:

read.py          a row becomes the values that leaves see
evaluate.py      the upward pass; multivariate.py has the largest leaf, which banks.py speeds up
predict.py       from the roots to the answers, with posterior.py and trust.py
tiles.py         the same for many rows at once, with tile_answers.py
descent.py       the downward pass, which flow.py uses to learn and fill.py to complete a row
moments.py       adding a row to a leaf's statistics, with conditioning.py for what it lacks
derive.py        from statistics to parameters

What they stand on:

layout.py        the records that describe a model, which plan.py fills from an arena.py
records.py       how kernels read such records, and simd.py their pointers and vectors
jit.py           compiling, with linking.py and cache.py
"""
