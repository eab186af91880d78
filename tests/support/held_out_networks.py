"""Ten networks on which the prediction is judged, and never tuned.

Do not look at their errors while you change the estimator: that is what
tuning_networks.py is for. If you do, replace them.
"""

import keras
from keras import layers

from support.networks import application, stack


def u_net():
    def two_convolutions(x, width):
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        return x

    x = image = keras.Input((128, 128, 3))
    skips = []
    for width in 24, 48, 96:
        skips.append(two_convolutions(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = two_convolutions(x, 192)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = two_convolutions(layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(x))


def vision_transformer():
    image = keras.Input((224, 224, 3))
    x = layers.Reshape((196, 192))(layers.Conv2D(192, 16, strides=16)(image))
    for _ in range(6):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(3, 64)(normal, normal)
        normal = layers.LayerNormalization()(x)
        x = x + layers.Dense(192)(layers.Dense(768, activation="gelu")(normal))
    pooled = layers.GlobalAveragePooling1D()(x)
    return keras.Model(image, layers.Dense(1000)(pooled))


def tagger():
    words = keras.Input((80,), dtype="int32")
    x = layers.Embedding(20_000, 100)(words)
    x = layers.Bidirectional(layers.LSTM(200, return_sequences=True))(x)
    return keras.Model(words, layers.Dense(17, activation="softmax")(x))


def text_cnn():
    words = keras.Input((400,), dtype="int32")
    embedded = layers.Embedding(20_000, 300)(words)
    branches = [
        layers.GlobalMaxPooling1D()(
            layers.Conv1D(100, width, activation="relu")(embedded)
        )
        for width in (3, 4, 5)
    ]
    return keras.Model(words, layers.Dense(2)(layers.Concatenate()(branches)))


def recommender():
    ids = [keras.Input((), dtype="int32") for _ in range(12)]
    numbers = keras.Input((13,))
    parts = [layers.Embedding(10_000, 64)(each) for each in ids]
    parts.append(layers.Dense(64, activation="relu")(numbers))
    x = layers.Concatenate()(parts)
    for width in 1536, 1024, 512:
        x = layers.Dense(width, activation="relu")(x)
    return keras.Model([*ids, numbers], layers.Dense(1, "sigmoid")(x))


def speech_model():
    return stack(
        (200, 80, 1),
        layers.Conv2D(32, (11, 5), strides=2, padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Conv2D(32, 5, strides=2, padding="same", activation="relu"),
        layers.Reshape((50, 640)),
        layers.GRU(320, return_sequences=True),
        layers.Dense(29, activation="softmax"),
    )


HELD_OUT = {
    "InceptionV3": lambda: application("InceptionV3"),
    "Xception": lambda: application("Xception"),
    "MobileNetV3Large": lambda: application("MobileNetV3Large"),
    "EfficientNetV2B0": lambda: application("EfficientNetV2B0"),
    "U-Net": u_net,
    "ViT": vision_transformer,
    "BiLSTM tagger": tagger,
    "TextCNN": text_cnn,
    "Recommender": recommender,
    "Conv and GRU": speech_model,
}
