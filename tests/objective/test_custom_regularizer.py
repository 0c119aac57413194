"""Error messages for incorrectly implemented `Regularizer` subclasses."""

import pytest

import tomo_scmd as tomo


class MissingResolve(tomo.Regularizer):
    def value(self, w):
        return 0.0


class WrongShape(MissingResolve):
    def resolve(self, mirror, dual, weight):
        return dual[..., 0]


class MissingReturn(MissingResolve):
    def resolve(self, mirror, dual, weight):
        dual *= 0.5


@pytest.mark.parametrize(
    ("regularizer", "message"),
    [
        (MissingResolve(), "Implement resolve"),
        (WrongShape(), r"WrongShape.resolve returned \(16, 16\)"),
        (MissingReturn(), "returned NoneType"),
        (WrongShape, r"instance: WrongShape\(\)"),
    ],
)
def test_invalid_custom_regularizer_raises_input_error(regularizer, message):
    scan = tomo.simulate("grains", tomo.ParallelBeam(range(0, 180, 20), 16), noise=0.02)
    with pytest.raises(tomo.InputError, match=message):
        tomo.reconstruct(scan, regularizer=regularizer)
