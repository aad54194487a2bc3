"""A small convolutional classifier, trained with `fit` on scikit-learn's 8×8 digits.

pip install scikit-learn && python examples/digits.py
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nnet_gpu as nn
from nnet_gpu import layers, optim

EPOCHS, BATCH = 12, 32


def main(seed: int = 0) -> float:
    """Returns the accuracy on a quarter of the digits, which training never sees."""
    digits = load_digits()
    x, x_test, y, y_test = train_test_split(
        digits.images[..., None] / 16, digits.target, random_state=seed, stratify=digits.target
    )
    nn.seed(seed)
    model = nn.Sequential(
        layers.Conv2D(1, 16, 3, padding="same"),
        layers.BatchNorm(16),
        layers.ReLU(),
        layers.Conv2D(16, 32, 3, padding="same", activation="relu"),
        layers.MaxPool2D(2),
        layers.Flatten(),
        layers.Dropout(0.25),
        layers.Dense(4 * 4 * 32, 10),
    )
    model.summary((8, 8, 1))
    schedule = optim.schedules.cosine(EPOCHS * len(x) // BATCH)
    adam = optim.AdamW(model.parameters(), lr=5e-3, schedule=schedule)
    model.compile(adam, "cross_entropy", metrics=["accuracy"])
    model.fit(x, y, epochs=EPOCHS, batch_size=BATCH, validation_split=0.1)
    return model.evaluate(x_test, y_test)["accuracy"]


if __name__ == "__main__":
    print(f"accuracy on held-out digits: {main():.1%}")
