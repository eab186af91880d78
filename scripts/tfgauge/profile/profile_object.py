"""What profile_model() returns."""

import html
import json
from typing import Any

from tfgauge.base.wording import in_python
from tfgauge.profile import profile_report
from tfgauge.results import json_files
from tfgauge.results.completeness import Completeness
from tfgauge.results.profile_keys import ProfileResult


class Profile:
    """A model's costs. It prints as the report, and a notebook shows a table.

    params, trainable_params, macs, flops: the totals.
    partial: whether something is left out of them; the report says what.
    latency_ms: the median, or None if it was not timed.
    layers: a dictionary for each row of the layer table.
    phases, groups, nonzero_params, nonzero_macs: None unless asked for.
    warnings: a list of sentences.
    """

    def __init__(self, heading: str, result: ProfileResult) -> None:
        self._heading = heading
        self._result = result
        result["warnings"] = [in_python(text) for text in result["warnings"]]
        totals = result["totals"]
        self.params = totals["params"]
        self.trainable_params = totals["trainable_params"]
        self.macs = totals["macs"]
        self.flops = totals["flops"]
        self.nonzero_params = totals.get("nonzero_params")
        self.nonzero_macs = totals.get("nonzero_macs")
        self.partial = not Completeness.of(result).counts
        latency = result.get("latency_ms")
        self.latency_ms = latency["median"] if latency else None
        stored = self.to_dict()
        self.layers: list[dict[str, Any]] = stored["layers"]
        self.phases = stored.get("phases")
        self.groups = stored.get("groups")
        self.warnings = result["warnings"]

    def to_dict(self) -> dict[str, Any]:
        """The result as model_prof's --json writes it."""
        stored: dict[str, Any] = json.loads(json_files.dumps(self._result))
        return stored

    def _preamble(self) -> str:
        lines = [
            profile_report.preamble(self._heading, self._result, in_python)
        ]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(lines)

    def report(self, format: str = "text", top: int | None = None) -> str:
        """As text, markdown, latex or csv, with the `top` costliest layers."""
        if format not in ("text", "markdown", "latex", "csv"):
            raise ValueError("format must be text, markdown, latex or csv.")
        table = profile_report.table_of(self._result, format, top)
        return profile_report.with_preamble(self._preamble(), table, format)

    def __repr__(self) -> str:
        return self.report()

    def _repr_html_(self) -> str:
        table = profile_report.table_of(self._result, "html", top=None)
        return f"<pre>{html.escape(self._preamble())}</pre>\n{table}"
