"""A scene that grows as frames arrive, as in SLAM: `python examples/growing_scene.py`.

Each new frame brings points, which `insert` adds. `remove` drops what has left the mapped room, and the
strategy keeps the whole within its budget.
"""

import random

import torch
from demo_host import demo_scene, poses_of, render, train_step

from splat_densify import Method, ScoreStrategy
from splat_densify.render import psnr

BUDGET, ROOM = 1200, 5.0  # Gaussians, and the radius of the mapped room


def main(size: int = 96, views: int = 16, steps_a_frame: int = 20) -> dict[str, float]:
    frames, cloud = demo_scene(size, views)
    poses = poses_of(frames)
    # In place of a depth sensor: each point arrives with the frame that is nearest to it.
    arrival = torch.cdist(cloud["means"], poses[:, :3, 3]).argmin(1)

    params = torch.nn.ParameterDict({name: values[arrival == 0] for name, values in cloud.items()})
    optimizers: dict[str, torch.optim.Optimizer] = {name: torch.optim.Adam([params[name]]) for name in params}
    strategy = ScoreStrategy(budget=BUDGET, backdrop=0)
    steps = 2 * views * steps_a_frame  # the second half polishes the whole scene
    Method(steps).attach(params, optimizers, strategy, poses, start=False)
    state = strategy.initialize_state()

    for step in range(steps):
        newest, since = divmod(step, steps_a_frame)
        if 0 < newest < views and since == 0:
            rows = {name: values[arrival == newest] for name, values in cloud.items()}
            strategy.insert(params, optimizers, state, rows)
            strategy.remove(params, optimizers, state, params["means"].norm(dim=1) > ROOM)
        train_step(strategy, params, optimizers, state, step, random.choice(frames[: newest + 1]))

    with torch.no_grad():
        scores = [float(psnr(render(params, frame)[0], frame.photo)) for frame in frames]
    return {"gaussians": len(params["means"]), "mean PSNR": sum(scores) / views, "worst PSNR": min(scores)}


if __name__ == "__main__":
    print(main())
