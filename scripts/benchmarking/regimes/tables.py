"""A table for each regime and length: the PSNR or depth of each scene, and the means of all scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from benchmarking.regimes.results import Results, Scores
from benchmarking.runs import markdown


def tables(results: Results) -> str:
    groups = defaultdict(list)
    for run, scores in results:
        groups[run.case.regime, run.case.length].append((run, scores))
    return "\n".join(f"## {', '.join(title)}\n\n{_table(group)}\n" for title, group in groups.items())


def _mean(runs: Iterable[Scores]) -> Scores:
    return Scores(*map(fmean, zip(*runs, strict=True)))


def _table(results: Results) -> str:
    scenes = list(dict.fromkeys(run.case.scene for run, _ in results))
    rows, cell = [], _depth if results[0][0].case.regime == "shape" else _psnr
    for contender in dict.fromkeys(run.contender for run, _ in results):
        own = [(run.case.scene, scores) for run, scores in results if run.contender == contender]
        cells = (cell([scores for of, scores in own if of == scene]) for scene in scenes)
        mean = _mean(scores for _, scores in own)
        means = f"{mean.psnr:.2f}", f"{mean.ssim:.3f}", f"{mean.lpips:.3f}", f"{mean.gaussians:,.0f}"
        rows.append([contender, *cells, *means, f"{mean.seconds:.{int(mean.seconds < 10)}f}"])
    return markdown(["contender", *scenes, "PSNR", "SSIM", "LPIPS", "Gaussians", "seconds"], rows)


def _psnr(seeds: Sequence[Scores]) -> str:
    return _spread([scores.psnr for scores in seeds], ".2f")


def _depth(seeds: Sequence[Scores]) -> str:
    error = _spread([scores.depth_error for scores in seeds], ".1%")
    return f"{error} off, {_mean(seeds).depth_within_5:.0%} within 5%"


def _spread(values: Sequence[float], style: str) -> str:
    return f"{fmean(values):{style}}" + (f" ± {stdev(values):{style}}" if len(values) > 1 else "")
