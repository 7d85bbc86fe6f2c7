"""A small neural network on scikit-learn's handwritten digits. Prints its test accuracy."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--hidden", type=int, default=32)
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(images / 16, labels, random_state=0)
model = MLPClassifier(
    [args.hidden], learning_rate_init=0.01, early_stopping=True, random_state=args.seed
)
model.fit(x_train, y_train)
print(f"test acc: {model.score(x_test, y_test):.4f}")
