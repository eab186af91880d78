"""model_prof: counting a TFLite file against importing TensorFlow alone."""

import sys

import harness

from support import lite_models, networks

path = harness.WORK / "MobileNetV2.tflite"
if not path.exists():
    lite_models.from_keras(networks.FAMILIES["MobileNetV2"](), str(path))
ours, importing = harness.side_by_side(
    harness.script("model_prof", path),
    [sys.executable, "-c", "import tensorflow"],
    rounds=5,
)
print(f"model_prof {ours[0]:.2f} s; import tensorflow {importing[0]:.2f} s")
# That import takes about 4 s here, so a quarter of it is a second.
harness.target("time over the import's", ours[0] / importing[0], at_most=0.25)
