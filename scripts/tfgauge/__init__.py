"""The code behind the tfgauge scripts, in folders by job.

Programs may import `common`, `errors`, `model`, `rules` and `runner`. The
folders are internal; the __init__.py of each says what lives there.

Scripts say `from tfgauge import common`, so that they never meet another
project's common.py. Only this file knows where ours lies.
"""

import os
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    import common as common


def _holds_our_common(folder: str) -> bool:
    """Is there a common.py here that is not some other project's?"""
    first_words = b'"""tfgauge:'
    try:
        with open(os.path.join(folder, "common.py"), "rb") as file:
            return file.read(len(first_words)) == first_words
    except OSError:
        return False


def _find_common() -> None:
    """Let `tfgauge.common` be imported from wherever common.py is."""
    here = os.path.dirname(os.path.abspath(__file__))
    if _holds_our_common(here):  # as `make vendor` leaves it
        return
    in_a_wheel = os.path.join(here, "_root")
    beside_the_scripts = os.path.dirname(here)
    in_a_checkout = os.path.dirname(beside_the_scripts)
    for folder in in_a_wheel, beside_the_scripts, in_a_checkout:
        if _holds_our_common(folder):
            __path__.append(folder)
            return


_find_common()
