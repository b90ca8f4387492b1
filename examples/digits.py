"""Trains a small network on scikit-learn's digits, once on each backend, and compares the weights' bits."""

import hashlib
import sys

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import pkc

Array = NDArray[np.float32]
HIDDEN, BATCH, EPOCHS, RATE, DROP = 128, 32, 20, 0.5, 0.1


def product(a: Array, b: Array) -> Array:
    """Not `a @ b`: a BLAS library's bits can change with the machine, the threads and the memory's alignment."""
    return np.asarray(pkc.bias_add_backward((a.T[:, :, None] * b[:, None, :]).reshape(len(b), -1))).reshape(len(a), -1)


def train(images: Array, labels: NDArray[np.int64], backend: str) -> list[Array]:
    random = np.random.default_rng(0)
    w1, w2 = ((random.random(shape, np.float32) - 0.5) * np.float32(0.4) for shape in [(64, HIDDEN), (HIDDEN, 10)])
    weights = [w1, b1 := np.zeros(HIDDEN, np.float32), w2, b2 := np.zeros(10, np.float32)]
    step = 0
    for epoch in range(EPOCHS):
        losses = []
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            x, step = images[batch], step + 1
            before = pkc.bias_add(product(x, w1), b1, backend=backend)
            hidden = pkc.dropout(pkc.silu(before, backend=backend), DROP, seed=step, backend=backend)
            logits = pkc.bias_add(product(hidden, w2), b2, backend=backend)
            loss, dlogits = pkc.cross_entropy_with_grad(logits, labels[batch], backend=backend)

            dhidden = pkc.dropout_backward(product(dlogits, w2.T), DROP, seed=step, backend=backend)
            dbefore = pkc.silu_backward(dhidden, before, backend=backend)
            db1, db2 = (pkc.bias_add_backward(each, backend=backend) for each in (dbefore, dlogits))
            for weight, gradient in zip(
                weights, [product(x.T, dbefore), db1, product(hidden.T, dlogits), db2], strict=True
            ):
                weight -= np.float32(RATE * (1 - epoch / EPOCHS)) * gradient
            losses.append(loss)
        if epoch % 5 == 4:
            print(f"{backend}: epoch {epoch + 1} of {EPOCHS}, loss {np.mean(losses):.4f}", flush=True)
    return weights


def main() -> None:
    digits = load_digits()
    images, labels = (digits.data / 16).astype(np.float32), digits.target
    held_out = np.arange(len(images)) % 5 == 0
    hashes = set()
    for backend in pkc.backends():
        weights = w1, b1, w2, b2 = train(images[~held_out], labels[~held_out], backend)
        logits = pkc.bias_add(product(pkc.bias_silu(product(images[held_out], w1), b1), w2), b2)
        accuracy = np.mean(logits.argmax(axis=1) == labels[held_out])
        hashes.add(digest := hashlib.sha256(b"".join(weight.tobytes() for weight in weights)).hexdigest()[:16])
        print(f"{backend}: {accuracy:.1%} of {held_out.sum()} held-out images right, weights {digest}\n")
    if len(hashes) > 1:
        sys.exit("The backends' weights differ.")
    print("The weights have the same bits on every backend.")


if __name__ == "__main__":
    main()
