"""A start for l1 problems that are too ill-conditioned for the sweeps and for ADMM.

It is the classical algorithm with each regression solved exactly, by an active set. That needs
about as many sweeps at a condition number of 1e7 as at 10. Each linear system has its own size, so
it runs on the host. It only proposes: the certificate judges what it returns.
"""

import numpy as np

MAX_SWEEPS = 2000
MAX_STALLED_SWEEPS = 50  # sweeps that gain nothing: rounding has taken over
SLACK = 1e-9  # relative; a smaller violation of a bound would only let rounding cycle the set


def solve_by_active_set(
    S: np.ndarray, lam: np.ndarray, near: np.ndarray, tol: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """T and W for (p, p) strengths; None unless S shrunk, or a W `near` the answer, is definite."""
    eye = np.eye(len(S), dtype=bool)
    S, B, lowest, stalled_step_count = S + np.diag(np.diag(lam)), np.zeros_like(S), np.inf, 0
    with np.errstate(divide="ignore", invalid="ignore"):
        W = S - np.where(eye, 0, S) * np.nanmin(np.where(eye, 1, lam / np.abs(S)))
    try:
        if not np.linalg.eigvalsh(W)[0] > SLACK**1.5:
            W = S + np.where(eye, 0, (near - S).clip(-lam, lam))
        np.linalg.cholesky(W)
        for _ in range(MAX_SWEEPS):
            for j, own in enumerate(eye):
                B[j] = _lasso(W, S[j], np.where(own, np.inf, lam[j]), B[j])
                W[j] = W[:, j] = np.where(own, S[j], B[j, B[j] != 0] @ W[B[j] != 0])
            T = (eye - B) / (np.diag(S) - (B * W).sum(1))[:, None]
            T = (T + T.T) / 2
            E = T @ W - eye
            residual = np.sqrt(np.abs((E * E.T).sum()))
            lowest, stalled_step_count = (
                min(residual, lowest),
                0 if residual < lowest else stalled_step_count + 1,
            )
            if residual < tol / 10 or stalled_step_count == MAX_STALLED_SWEEPS:
                break
    except np.linalg.LinAlgError:
        return None
    return T, W


def _lasso(W: np.ndarray, s: np.ndarray, lam: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Minimise `b' W b / 2 - s' b + sum(lam |b|)`, starting from b."""
    signs = np.sign(b)
    free = lam == 0
    for _ in range(10 * len(b)):
        used = np.flatnonzero((signs != 0) | free)
        x = np.zeros_like(b)
        x[used] = np.linalg.solve(W[np.ix_(used, used)], s[used] - lam[used] * signs[used])
        crossed = (x * signs < 0) & ~free
        if crossed.any():  # go as far as the first sign holds, and drop that coefficient
            reach = np.where(crossed, b / np.where(crossed, b - x, 1), np.inf)
            b = b + reach.min() * (x - b)
            dropped = reach == reach.min()
            b[dropped] = signs[dropped] = 0
            continue
        b = x
        gradient_magnitude = s - x[used] @ W[used]
        entering = (signs == 0) & ~free & (np.abs(gradient_magnitude) > lam * (1 + SLACK))
        if not entering.any():
            break
        signs = np.where(entering, np.sign(gradient_magnitude), signs)
    return b
