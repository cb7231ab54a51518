"""A table for each regime and length: the PSNR of each scene, and the means of all scores."""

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
    rows = []
    for contender in dict.fromkeys(run.contender for run, _ in results):
        own = [(run.case.scene, scores) for run, scores in results if run.contender == contender]
        cells = (_psnr([scores.psnr for of, scores in own if of == scene]) for scene in scenes)
        mean = _mean(scores for _, scores in own)
        means = f"{mean.psnr:.2f}", f"{mean.ssim:.3f}", f"{mean.lpips:.3f}", f"{mean.gaussians:,.0f}"
        rows.append([contender, *cells, *means, f"{mean.seconds:.{int(mean.seconds < 10)}f}"])
    return markdown(["contender", *scenes, "PSNR", "SSIM", "LPIPS", "Gaussians", "seconds"], rows)


def _psnr(seeds: Sequence[float]) -> str:
    return f"{fmean(seeds):.2f}" + (f" ± {stdev(seeds):.2f}" if len(seeds) > 1 else "")
