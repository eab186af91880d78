"""The networks that the prediction is developed on."""

import keras
from keras import layers

from support.networks import FAMILIES, application, stack


def branching():
    x = image = keras.Input((56, 56, 64))
    for block in range(6):
        branches = []
        for depth, side in (1, 1), (2, 3), (3, 3), (2, 5):
            y = layers.Conv2D(48, 1, activation="relu")(x)
            for _ in range(depth - 1):
                y = layers.Conv2D(48, side, padding="same", use_bias=False)(y)
                y = layers.ReLU()(layers.BatchNormalization()(y))
            branches.append(y)
        x = layers.Concatenate()(branches)
        if block % 2:
            x = layers.AveragePooling2D(2)(x)
    return keras.Model(image, x)


def towers():
    x = keras.Input((64, 256))
    ends = []
    for _ in range(4):
        y = x
        for _ in range(3):
            y = layers.Dense(256, activation="tanh")(y)
        ends.append(y)
    return keras.Model(x, layers.Add()(ends))


def mixer():
    image = keras.Input((64, 64, 3))
    x = layers.Reshape((256, 128))(layers.Conv2D(128, 4, strides=4)(image))
    for _ in range(4):
        y = layers.Permute((2, 1))(layers.LayerNormalization()(x))
        y = layers.Dense(256)(layers.Dense(128, activation="gelu")(y))
        x = x + layers.Permute((2, 1))(y)
        y = layers.Dense(512, activation="gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(128)(y)
    return keras.Model(image, layers.GlobalMaxPooling1D()(x))


def wavenet():
    x = sound = keras.Input((2048, 32))
    for rate in 1, 2, 4, 8, 16, 32:
        signal, gate = (
            layers.Conv1D(
                64, 2, dilation_rate=rate, padding="causal", activation=kind
            )(x)
            for kind in ("tanh", "sigmoid")
        )
        x = x + layers.Conv1D(32, 1)(signal * gate)
    return keras.Model(sound, x)


def generator():
    parts = [layers.Dense(8 * 8 * 256), layers.Reshape((8, 8, 256))]
    for width in 128, 64, 32:
        parts += [
            layers.Conv2DTranspose(width, 4, strides=2, padding="same"),
            layers.BatchNormalization(),
            layers.LeakyReLU(),
        ]
    last = layers.Conv2D(3, 5, padding="same", activation="tanh")
    return stack((100,), *parts, layers.UpSampling2D(), last)


def digits():
    return stack(
        (28, 28, 1),
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dense(10, activation="softmax"),
    )


TUNED_ON = FAMILIES | {
    "NASNetMobile": lambda: application("NASNetMobile"),
    "Branching": branching,
    "Towers": towers,
    "Mixer": mixer,
    "WaveNet": wavenet,
    "Generator": generator,
    "Digits": digits,
    "BiGRU": lambda: stack((120, 48), layers.Bidirectional(layers.GRU(96))),
    "Wide LSTM": lambda: stack((30, 300), layers.LSTM(512)),
    "SimpleRNN": lambda: stack((200, 16), layers.SimpleRNN(160)),
}
