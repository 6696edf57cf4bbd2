"""DualSGD in plain float64 NumPy, written from the paper's equations. It shares only its random draws."""

import numpy as np

from streamlearn.learners.paper.learner import standard_normals


def kernel(a, b, gamma):
    return np.exp(-gamma * ((a[:, None] - b[None]) ** 2).sum(axis=2))


def random_features(rows, gamma, frequencies, seed):
    omega = np.sqrt(2 * gamma) * np.array([standard_normals(seed, j, frequencies) for j in range(rows.shape[1])])
    return np.hstack([np.cos(rows @ omega), np.sin(rows @ omega)]) / np.sqrt(frequencies)


def loss_value(loss, y, o, tau=0.5, epsilon=0.1):
    if loss == "smooth_hinge":
        return np.where(y * o > 1, 0, np.where(y * o < 1 - tau, 1 - y * o - tau / 2, (1 - y * o) ** 2 / (2 * tau)))
    return {
        "hinge": np.maximum(0, 1 - y * o),
        "logistic": np.logaddexp(0, -y * o),
        "l1": np.abs(y - o),
        "epsilon_insensitive": np.maximum(0, np.abs(y - o) - epsilon),
    }[loss]


def loss_gradient(loss, y, o, tau=0.5, epsilon=0.1):
    if loss == "smooth_hinge":
        return -y * (y * o < 1 - tau) + (1 - tau <= y * o) * (y * o <= 1) * (y * o - 1) * y / tau
    return {
        "hinge": -y * (y * o <= 1),
        "logistic": -y * np.exp(-np.logaddexp(0, y * o)),
        "l1": np.sign(o - y),
        "epsilon_insensitive": (np.abs(y - o) >= epsilon) * np.sign(o - y),
    }[loss]


def multiclass_gradient(loss, label, scores):
    own = np.eye(len(scores))[label]
    if loss == "logistic":
        return np.exp(scores - np.logaddexp.reduce(scores)) - own
    rival = np.argmax(np.where(own, -np.inf, scores))
    return (np.eye(len(scores))[rival] - own) * (scores[label] - scores[rival] <= 1)


def reference_scores(
    rows, targets, *, loss, gamma, lam, budget, merge, frequencies, seed, classes=None, horizon=None, average=False
):
    """Each row's score before it is learned. A merged vector is scored by z(x)ᵀz(x'), as Lemma 1 has it."""
    z = random_features(rows, gamma, frequencies, seed)
    exact, approximate = kernel(rows, rows, gamma), z @ z.T
    alpha, mean_alpha, scores = np.zeros((3, len(rows), classes or 1))
    merged, held = np.zeros(len(rows), bool), []
    for j, y in enumerate(targets):
        t = min(j + 1, horizon or np.inf)
        similarity = np.where(merged, approximate[j], exact[j])
        f = similarity @ alpha
        scores[j] = similarity @ mean_alpha if average else f
        g = multiclass_gradient(loss, int(y), f) if classes else loss_gradient(loss, y, f)
        alpha *= (t - 1) / t
        alpha[j] = -g / (lam * t)
        mean_alpha += (alpha - mean_alpha) / t
        if g.any():
            held.append(j)
        if len(held) == budget:
            # Rounded, so that coefficients which Lemma 1 makes equal do tie.
            held.sort(key=lambda i: (np.float32(np.abs(alpha[i]).max() * lam * t), i))
            merged[held[:merge]], held = True, held[merge:]
    return scores if classes else scores[:, 0]
