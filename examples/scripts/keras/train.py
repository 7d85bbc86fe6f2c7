"""A Keras regressor on scikit-learn's diabetes data. Logs each epoch to a CSV file."""

import argparse

import keras
from sklearn.datasets import load_diabetes

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--log", default="history.csv")
args = parser.parse_args()

keras.utils.set_random_seed(args.seed)
features, progression = load_diabetes(return_X_y=True)
model = keras.Sequential([keras.layers.Dense(32, activation="relu"), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.05), loss="mse", metrics=["mae"])
model.fit(
    features,
    progression,
    validation_split=0.25,
    epochs=20,
    verbose=2,
    callbacks=[keras.callbacks.CSVLogger(args.log)],
)
