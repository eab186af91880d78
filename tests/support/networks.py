"""Networks of different families, with random weights, for tests and
benches."""

import keras
from keras import layers


def application(name, **options):
    build = getattr(keras.applications, name)
    return build(weights=None, input_shape=(224, 224, 3), **options)


def transformer(depth, width, heads, tokens, vocabulary=30522, positions=512):
    """BERT's encoder with its pooler."""
    ids, places, segments = (
        keras.Input((tokens,), dtype="int32", name=name)
        for name in ("ids", "places", "segments")
    )
    x = layers.Embedding(vocabulary, width)(ids)
    x = x + layers.Embedding(positions, width)(places)
    x = layers.LayerNormalization()(x + layers.Embedding(2, width)(segments))
    for _ in range(depth):
        attended = layers.MultiHeadAttention(heads, width // heads)(x, x)
        x = layers.LayerNormalization()(x + attended)
        wide = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(wide))
    pooled = layers.Dense(width, activation="tanh")(x[:, 0])
    return keras.Model([ids, places, segments], pooled)


def stack(shape, *parts):
    return keras.Sequential([keras.Input(shape), *parts])


def plain_convolutional():
    parts = []
    for width in 32, 64, 128, 256:
        parts += [
            layers.Conv2D(width, 3, padding="same", activation="relu")
            for _ in range(2)
        ]
        parts.append(layers.MaxPooling2D())
    return stack((96, 96, 3), *parts, layers.Flatten(), layers.Dense(10))


FAMILIES = {
    "ResNet50": lambda: application("ResNet50"),
    "DenseNet121": lambda: application("DenseNet121"),
    "VGG-like": plain_convolutional,
    "MobileNet": lambda: application("MobileNet"),
    "MobileNetV2": lambda: application("MobileNetV2"),
    "EfficientNetB0": lambda: application("EfficientNetB0"),
    "Transformer": lambda: transformer(4, 256, 4, 128),
    "LSTM": lambda: stack(
        (100, 64), layers.LSTM(256, return_sequences=True), layers.LSTM(256)
    ),
    "GRU": lambda: stack((50, 32), layers.GRU(128), layers.Dense(10)),
    "MLP": lambda: stack(
        (1024,), *(layers.Dense(2048, activation="relu") for _ in range(3))
    ),
}
