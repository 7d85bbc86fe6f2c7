"""A small convolutional network on handwritten digits, with Keras."""

import argparse
import os

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"

import keras
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
keras.utils.set_random_seed(parser.parse_args().seed)

images, labels = load_digits(return_X_y=True)
images = (images / 16).reshape(-1, 8, 8, 1)
model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(images[:1400], labels[:1400], batch_size=64, epochs=3, verbose=2)
print(f"test loss: {model.evaluate(images[1400:], labels[1400:], verbose=0)}")
