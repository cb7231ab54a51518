"""Held-out scores in one line."""

from collections.abc import Mapping
from typing import Any

_SHOWN = {
    "psnr": "PSNR {:.2f} dB",
    "ssim": "SSIM {:.4f}",
    "lpips": "LPIPS {:.4f}",
    "subject_psnr": "PSNR on the subject {:.2f} dB",
}


def scores_line(metrics: Mapping[str, Any]) -> str:
    """Those of the main scores that were measured."""
    return ", ".join(
        form.format(metrics[key]) for key, form in _SHOWN.items() if metrics.get(key) is not None
    )
