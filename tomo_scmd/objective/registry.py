"""Registries of the built-in mirror maps and regularizers, by setting name."""

from collections.abc import Callable, Mapping

from tomo_scmd.errors import InputError
from tomo_scmd.objective.directional import AdaptiveTV, DirectionalTV
from tomo_scmd.objective.mirrors import (
    EntropyMirror,
    EuclideanMirror,
    MirrorMap,
    PNormMirror,
    SparseMirror,
)
from tomo_scmd.objective.priors import Denoiser
from tomo_scmd.objective.regularizers import L1, L2, Entropy, Regularizer
from tomo_scmd.objective.tgv import TGV
from tomo_scmd.objective.tv import Huber, TotalVariation

MIRROR_MAPS: dict[str, Callable[[], MirrorMap]] = {
    "euclidean": EuclideanMirror,
    "entropy": EntropyMirror,
    "sparse": SparseMirror,
    "pnorm": PNormMirror,
}
REGULARIZERS: dict[str, Callable[[], Regularizer]] = {
    "adaptive": AdaptiveTV,
    "tv": TotalVariation,
    "huber": Huber,
    "tgv": TGV,
    "directional": DirectionalTV,
    "entropy": Entropy,
    "l1": L1,
    "l2": L2,
}


def _get_entry[Entry](setting: str, name: object, registry: Mapping[str, Entry]) -> Entry:
    if not isinstance(name, str) or name not in registry:
        raise InputError(f"{setting} cannot be {name!r}. Use one of: {', '.join(registry)}.")
    return registry[name]


def get_mirror_map(mirror: object) -> MirrorMap:
    """Return `mirror` if it is a `MirrorMap`, or else the built-in map of that name."""
    return mirror if isinstance(mirror, MirrorMap) else _get_entry("mirror", mirror, MIRROR_MAPS)()


def get_regularizer(regularizer: object) -> Regularizer | None:
    """Convert a value of the `regularizer` setting to a `Regularizer`.

    Args:
        regularizer: A key of `REGULARIZERS`, a `Regularizer`, a denoising function, or None.

    Returns:
        The regularizer, or None if `regularizer` is None.

    Raises:
        InputError: If `regularizer` is a class or an unknown name.
    """
    if regularizer is None or isinstance(regularizer, Regularizer):
        return regularizer
    if isinstance(regularizer, type):
        raise InputError(f"regularizer is a class. Pass an instance: {regularizer.__name__}().")
    if callable(regularizer):
        return Denoiser(regularizer)
    return _get_entry("regularizer", regularizer, REGULARIZERS)()
