"""RAT-SPN Einsum networks, trained in torch. `docs/how-it-works/einsum-networks.md` describes the method.

The entry is `fit.fit`. Experiments can change the plan, and look at the network between epochs:

    data = TrainingSet(*describe(X, "binomial"), labels)
    settings = Settings(objective="nll", learning_rate=0.2, batch_size=100, validation=0)
    plan = replace(make_plan(data, settings), optimiser="sgd")
    training = Training(plan, data)                # initialises
    for epoch in training.epochs():                # 0 before training, then 1, 2, ...
        training.log_likelihood(test_rows)         # (rows, classes), from torch
        training.circuit()

`labelled=False` in the plan trains a standard network on -log p(x). None of this is public.
"""
