"""A random forest on handwritten digits, with scikit-learn."""

import argparse

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
seed = parser.parse_args().seed

images, labels = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(images, labels, random_state=0)
forest = RandomForestClassifier(random_state=seed).fit(x_train, y_train)
print(f"test loss: {log_loss(y_test, forest.predict_proba(x_test))}")
