"""Which calibration to predict with, and how fast the machine is just now."""

from tfgauge.kernels import calibration, device_files
from tfgauge.kernels.device_files import Device
from tfgauge.kernels.kernel_timing import DriftProbe

_STATIC_SECONDS = 1.0  # of probing, where there are no runs to probe between
_FEWEST_SAMPLES = 10


def from_file(path: str, notes: list[str]) -> Device:
    """The user's device file, which is used even if it looks bad."""
    device = device_files.load(path)
    if sign := device_files.sign_of_load(device):
        notes.append(
            f"{path} seems to have been calibrated under load: {sign}. The "
            "prediction is unreliable. Save it again on a quiet machine."
        )
    return device


def drift_since(device: Device, probe: DriftProbe, notes: list[str]) -> float:
    """How many times as long things take now as in this machine's calibration.
    The model's own times play no part."""
    if len(probe.samples_us) < _FEWEST_SAMPLES:
        probe.sample(_STATIC_SECONDS)
    drift = probe.median_us / device["probe_us"]
    if drift > calibration.MOST_DRIFT:
        notes.append(
            f"The machine is {drift:.1f} times slower than when it was "
            "calibrated, and the prediction is for that speed. Is it busy?"
        )
    return drift
