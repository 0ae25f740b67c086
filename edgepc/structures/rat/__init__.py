"""`structure="rat"`: RAT-SPN Einsum networks, trained in torch. It suits images and large tables."""
