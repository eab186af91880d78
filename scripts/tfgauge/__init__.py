"""Helpers of the tfgauge scripts, one job a file.

Scripts say `from tfgauge import common`, so that they never meet another
project's common.py. Only this file knows where ours lies: in this folder
(a vendored copy), in `_root` (a wheel), or two folders up (a checkout).
"""

import os
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    import common as common

_here = os.path.dirname(os.path.abspath(__file__))
_checkout = os.path.dirname(os.path.dirname(_here))
if os.path.isdir(os.path.join(_here, "_root")):
    __path__.append(os.path.join(_here, "_root"))
elif os.path.isfile(os.path.join(_checkout, "common.py")):
    # A copy in another repo's scripts/ must not take that repo's file.
    with open(os.path.join(_checkout, "common.py"), "rb") as _file:
        if _file.read(11) == b'"""tfgauge:':
            __path__.append(_checkout)
