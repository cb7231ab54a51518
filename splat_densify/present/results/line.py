"""Held-out scores in one line."""

from collections.abc import Mapping
from typing import Any

_SHOWN = {
    "psnr": "PSNR {:.2f} dB",
    "psnr_corrected": "corrected PSNR {:.2f} dB",
    "ssim": "SSIM {:.4f}",
    "lpips": "LPIPS {:.4f}",
    "subject_psnr": "PSNR on the subject {:.2f} dB",
    "depth_error": "depth error {:.1%}",
    "depth_within_5": "{:.0%} of depths within 5%",
}


def scores_line(metrics: Mapping[str, Any]) -> str:
    """Those of the main scores that were measured. The corrected PSNR is one if the exposure was learned."""
    keys = (key for key in _SHOWN if key != "psnr_corrected" or metrics.get("exposure"))
    return ", ".join(_SHOWN[key].format(metrics[key]) for key in keys if metrics.get(key) is not None)


def failure(metrics: Mapping[str, Any]) -> str:
    """What to say of a run whose `failed` is true."""
    return (
        f"Its renders of the training photos score {metrics['fit']:+.1f} dB against one flat colour, so it "
        "has not learned the scene. The poses may be wrong, the photos may disagree, or the rates may be too "
        "high."
    )
