"""--check of a folder: its newest checkpoint, and its last clean one."""

import os
from typing import NamedTuple

from tfgauge.base.errors import BeingWritten, UserError
from tfgauge.checkpoints import locate, run_folders
from tfgauge.results.sizes_keys import CheckedFile, has_failed
from tfgauge.sizes import listing
from tfgauge.sizes.listing import Listing, Selection


class _Outcome(NamedTuple):
    checked: CheckedFile
    listed: Listing | None = None  # unless it ended in an error
    error: Exception | None = None

    @property
    def is_clean(self) -> bool:
        return not self.checked["problems"]


def _check(path: str, selection: Selection) -> _Outcome:
    try:
        store = listing.open_path(path)
        listed = listing.list_tensors(store, selection, reads_data=True)
    except listing.BadSelection:
        raise
    except (UserError, OSError) as error:
        return _Outcome(listing.unopened(path, error), error=error)
    return _Outcome(listing.check(listed), listed)


def _where_it_stands(
    folder: str, selection: Selection
) -> tuple[_Outcome, list[str]]:
    """The check that decides, and the checkpoints to fall back on."""
    newest = run_folders.newest(folder)
    if os.path.basename(newest) in locate.SAVED_MODEL_NAMES:
        newest = os.path.dirname(newest)
    elif os.path.basename(newest) == "model.weights.h5":
        newest = folder if locate.model_folder(newest, folder) else newest
    members = run_folders.members(folder)
    if newest not in members:
        return _check(newest, selection), []
    ordered = list(run_folders.in_order(folder, members))
    outcome = _check(newest, selection)
    if outcome.is_clean:
        for rival in run_folders.rivals(folder, newest, ordered):
            try:
                other = _check(rival, selection)
            except listing.BadSelection:  # it has none of those tensors
                continue
            is_busy = isinstance(other.error, BeingWritten)
            if has_failed(other.checked) or is_busy:
                place = ordered.index(rival)
                return other, ordered[place + 1 :] + ordered[:place]
    return outcome, ordered[: ordered.index(newest)]


def check_folder(
    folder: str, selection: Selection
) -> tuple[Listing, list[CheckedFile]]:
    """Check from the newest back to the last clean one.

    The listing is of the newest. If that can't be opened, as when a save was
    cut short, it is of the last one that was checked.
    """
    first, older = _where_it_stands(folder, selection)
    checked = [first.checked]
    shown = first.listed
    while older and checked[-1]["problems"]:
        earlier = _check(older.pop(), selection)
        checked.append(earlier.checked)
        if first.listed is None:
            shown = earlier.listed or shown
    if shown is None:
        raise first.error or UserError(f"{folder} cannot be read.")
    return shown, checked
