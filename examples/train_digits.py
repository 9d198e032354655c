"""Train a small network on scikit-learn's digits, and compare its raw and averaged weights.

Usage: python examples/train_digits.py [picture.png]. Needs scikit-learn and matplotlib.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import fastema as fe

STEPS, BATCH, HIDDEN, HELD_OUT, DECAY = 2000, 16, 64, 500, 0.99


def forward(weights, images):
    """Return the hidden layer, and the log-probability of each digit."""
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    logits = hidden @ weights["w2"] + weights["b2"]
    return hidden, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def loss(weights, images, labels):
    return -forward(weights, images)[1][np.arange(len(labels)), labels].mean()


def gradients(weights, images, labels):
    hidden, log_p = forward(weights, images)
    outer = (np.exp(log_p) - np.eye(10)[labels]) / len(labels)
    inner = (outer @ weights["w2"].T) * (hidden > 0)
    return {"w1": images.T @ inner, "b1": inner.sum(0), "w2": hidden.T @ outer, "b2": outer.sum(0)}


def train(rng):
    """Yield the step, and the held-out loss of the raw and of the averaged weights."""
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    held_out, training = np.split(rng.permutation(len(labels)), [HELD_OUT])
    weights = {
        "w1": rng.normal(0, (2 / 64) ** 0.5, (64, HIDDEN)),
        "b1": np.zeros(HIDDEN),
        "w2": rng.normal(0, HIDDEN**-0.5, (HIDDEN, 10)),
        "b2": np.zeros(10),
    }
    velocity = {name: np.zeros_like(w) for name, w in weights.items()}
    ema = fe.ExponentialMovingAverage(DECAY, num_updates="auto")
    for step in range(1, STEPS + 1):
        batch = rng.choice(training, BATCH)
        gradient = gradients(weights, images[batch], labels[batch])
        fe.momentum_step(weights, velocity, gradient, lr=0.05)
        ema.apply(weights)
        if step % 10 == 0:
            raw = loss(weights, images[held_out], labels[held_out])
            with ema.averaged():
                averaged = loss(weights, images[held_out], labels[held_out])
            yield step, raw, averaged


def main(path="train_digits.png"):
    steps, raw, averaged = np.transpose(list(train(np.random.default_rng(0))))
    print(f"held-out loss at the last step: raw {raw[-1]:.3f}, averaged {averaged[-1]:.3f}")
    print(f"the average is lower at {np.sum(averaged < raw)} of {len(steps)} checks")

    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.plot(steps, raw, color="0.6", linewidth=1, label="raw weights")
    axes.plot(steps, averaged, linewidth=2, label=f"averaged weights (decay {DECAY}, warm-up)")
    axes.set(xlabel="training step", ylabel="held-out cross-entropy", yscale="log")
    axes.set_yticks([0.1, 0.2, 0.5, 1, 2], ["0.1", "0.2", "0.5", "1", "2"])
    axes.set_title("Handwritten digits, trained with momentum_step")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
