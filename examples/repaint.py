"""Repainting one part of a frozen scene: `python examples/repaint.py`.

The edited photos have red and blue swapped everywhere, as carelessly as an image model might edit them.
`freeze` confines the change to a column around the scene's middle, and rates of zero keep the shapes there.
"""

import torch
from demo_host import Frame, demo_scene, poses_of, render, train_step

from splat_densify import Method, ScoreStrategy

RADIUS = 0.8  # of the column


def main(size: int = 96, views: int = 16, steps: int = 300) -> dict[str, float]:
    frames, cloud = demo_scene(size, views)
    params = torch.nn.ParameterDict(cloud)
    optimizers: dict[str, torch.optim.Optimizer] = {name: torch.optim.Adam([params[name]]) for name in params}
    strategy = ScoreStrategy(budget=2 * len(cloud["means"]))
    Method(steps).attach(params, optimizers, strategy, poses_of(frames), start=False)
    state = strategy.initialize_state()
    for step in range(steps):
        train_step(strategy, params, optimizers, state, step, frames[step % views])

    # A second stage on the trained scene, with a method of its own length.
    edited = [Frame(frame.viewmat, frame.K, frame.photo.flip(-1)) for frame in frames]
    strategy = ScoreStrategy(budget=len(params["means"]), trained=True, recycle=0)
    Method(steps).attach(params, optimizers, strategy, poses_of(frames))
    state = strategy.initialize_state()
    outside = params["means"][:, :2].norm(dim=1) > RADIUS
    strategy.freeze(params, optimizers, state, outside)
    for name in ("means", "quats", "scales"):
        optimizers[name].param_groups[0]["rate_factor"] = 0

    @torch.no_grad()
    def error() -> float:
        return sum(float((render(params, frame)[0] - frame.photo).abs().mean()) for frame in edited) / views

    before, frozen = error(), {name: params[name].detach()[outside] for name in params}
    for step in range(steps):
        train_step(strategy, params, optimizers, state, step, edited[step % views])
    changed = sum(int((params[name][state["frozen"] > 0] != frozen[name]).sum()) for name in params)
    return {"error before": before, "error after": error(), "frozen values changed": changed}


if __name__ == "__main__":
    print(main())
