"""The code behind the tfgauge scripts, in folders by job.

Programs may import `profile_model` and `largest_batch`, and the modules
`common`, `errors`, `model`, `rules` and `runner`. The rest is internal; each
folder's __init__.py says what lives there.

Scripts say `from tfgauge import common`, so that they never meet another
project's common.py. Only this file knows where ours lies.
"""

import importlib
import os
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    import common as common

    from tfgauge.commands.cost.batch_sizes import largest_batch as largest_batch
    from tfgauge.commands.profile.profiling import (
        profile_model as profile_model,
    )

# They are imported when first used, so that the other tools start quickly.
_MODULE_OF = {
    "profile_model": "commands.profile.profiling",
    "largest_batch": "commands.cost.batch_sizes",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'tfgauge' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfgauge.{_MODULE_OF[name]}"), name)


def _find_common() -> None:
    """Let `tfgauge.common` be imported from the nearest common.py."""
    here = os.path.dirname(os.path.abspath(__file__))  # after `make vendor`
    in_a_wheel = os.path.join(here, "_root")
    beside_the_scripts = os.path.dirname(here)
    in_a_checkout = os.path.dirname(beside_the_scripts)
    for folder in here, in_a_wheel, beside_the_scripts, in_a_checkout:
        if os.path.isfile(os.path.join(folder, "common.py")):
            __path__.append(folder)
            return


_find_common()
