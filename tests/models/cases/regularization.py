from keras import constraints, layers

from tests.support.parity import by_name, side_by_side


def constraints_on_every_kind_of_weight(random):
    def both(first, second):
        within = constraints.MinMaxNorm(0.5, 0.6, rate=0.7, axis=-1)
        return {f"{first}_constraint": within, f"{second}_constraint": constraints.MaxNorm(0.1)}

    return side_by_side(
        random,
        (5, 4),
        layers.Dense(3, kernel_constraint="non_neg", bias_constraint="unit_norm"),
        layers.Dense(3, kernel_constraint=constraints.UnitNorm(axis=None)),
        layers.Dense(3, kernel_constraint="non_neg", trainable=False),
        layers.Conv1D(3, 2, kernel_constraint=constraints.MaxNorm(0.9, axis=[0, 1])),
        layers.Conv1DTranspose(3, 2, **both("kernel", "bias")),
        layers.DepthwiseConv1D(2, depth_multiplier=2, **both("depthwise", "bias")),
        layers.SeparableConv1D(3, 2, **both("pointwise", "depthwise")),
        layers.BatchNormalization(**both("gamma", "beta")),
        layers.LayerNormalization(**both("beta", "gamma")),
        layers.PReLU(alpha_constraint=constraints.MaxNorm(0.2)),
        layers.GRU(3, **both("kernel", "recurrent")),
    )


def penalized_activity(random):
    shared = layers.ActivityRegularization(l1=0.02)
    case = side_by_side(
        random, (3, 4), layers.ActivityRegularization(0.01, 0.03), lambda x: shared(shared(x))
    )
    case.epochs = 2
    return case


CASES = by_name(constraints_on_every_kind_of_weight, penalized_activity)
