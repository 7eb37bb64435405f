"""The paper's nine depth metrics, for one image."""

import numpy as np


def depth_errors(prediction: np.ndarray, label: np.ndarray) -> dict[str, float]:
    """Both hold the scored pixels, in metres. No scale or shift is fitted."""
    prediction, label = prediction.astype(np.float64), label.astype(np.float64)
    ratio = np.maximum(prediction / label, label / prediction)
    error, log_error = prediction - label, np.log(prediction / label)
    metrics = {f"a{n}": (ratio < 1.25**n).mean() for n in (1, 2, 3)}
    metrics["abs_rel"] = (np.abs(error) / label).mean()
    metrics["sq_rel"] = (error**2 / label).mean()
    metrics["rmse"] = np.sqrt((error**2).mean())
    metrics["rmse_log"] = np.sqrt((log_error**2).mean())
    metrics["log_10"] = np.abs(log_error).mean() / np.log(10)
    metrics["silog"] = 100 * log_error.std()
    return {name: float(value) for name, value in metrics.items()}
