"""Model-based tomographic reconstruction in seconds, with nothing to tune.

    import tomo_scmd as tomo

    result = tomo.reconstruct(tomo.load("tooth.h5"))
    result.save("tooth.tif")

Names are imported on first use, so that importing the package stays quick.
"""

import lazy_loader

from tomo_scmd.version import VERSION as __version__  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
