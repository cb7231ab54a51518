"""A half-finished run of each checkpoint format, which every later version must be able to resume.

`python -m tests.train.half_finished` writes the run of the current format, and never replaces one. If an old
run stops resuming, mend `splat_densify/train/settings/upgrade.py`.
"""

import json
import shutil
import tempfile
from pathlib import Path

from splat_densify.data.demo import write_demo_dataset
from splat_densify.train.settings.upgrade import FORMAT
from tests.train.runs import resume, run_until

STEPS, SAVED_AT, BUDGET = 20, 10, 120


def folder_of(number):
    return Path(__file__).with_name(f"format{number}_run")


if __name__ == "__main__":
    folder = folder_of(FORMAT)
    folder.mkdir()
    dataset = folder / "dataset"
    write_demo_dataset(dataset, size=24, views=5)
    with tempfile.TemporaryDirectory() as out:
        flags = {"steps": STEPS, "budget": BUDGET, "save_every": SAVED_AT, "sh_degree": 1, "sh_keep": 0.5}
        run_until(SAVED_AT + 1, dataset, out, **flags)
        shutil.copy(Path(out) / "checkpoint.pt", folder)
        psnr = resume(dataset, Path(out))[-1].metrics["psnr"]
    (folder / "expected.json").write_text(json.dumps({"psnr": round(psnr, 2)}) + "\n")
