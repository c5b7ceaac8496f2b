"""The table and the chart."""

import os
import platform
import re
from pathlib import Path

_BEGIN, _END = "<!-- peers: begin -->", "<!-- peers: end -->"


def _hardware():
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = " (AVX-512)" if "avx512f" in text else " (AVX2)" if "avx2" in text else ""
    return f"{os.cpu_count()} cores of {name[1] if name else platform.processor()}{vectors}"


def _duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _lines(results):
    for problem, times in results.items():
        peer = min((library for library in times if library != "fastlogit"), key=times.get)
        yield problem, times["fastlogit"], peer, times[peer]


def table(results, versions):
    lines = ["| problem | fastlogit | fastest peer | its time | speed-up |", "| --- | --: | --- | --: | --: |"]
    for problem, ours, peer, theirs in _lines(results):
        verdict = f"{theirs / ours:.1f}x" if theirs >= ours else f"**{theirs / ours:.2f}x: the peer wins**"
        lines.append(f"| {problem} | {_duration(ours)} | {peer} | {_duration(theirs)} | {verdict} |")
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return "\n".join([*lines, "", f"Measured on {_hardware()}, with Python {platform.python_version()}, {listed}."])


def write_table(page, text):
    """Replace the marked part of a page, or write a new page."""
    old = page.read_text() if page.exists() else f"{_BEGIN}\n{_END}\n"
    page.write_text(f"{old.partition(_BEGIN)[0]}{_BEGIN}\n{text}\n{_END}{old.partition(_END)[2]}")


def write_chart(path, results):
    from matplotlib.figure import Figure

    lines = sorted(_lines(results), key=lambda line: line[3] / line[1])
    ratios = [theirs / ours for _, ours, _, theirs in lines]
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(lines)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [line[0] for line in lines], ratios, color=["#2a6f97" if ratio >= 1 else "#c1502e" for ratio in ratios]
    )
    axes.bar_label(bars, [f"{ratio:.1f}x {line[2]}" for ratio, line in zip(ratios, lines)], padding=6, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, 1.5 * max(ratios)), xlabel=f"speed-up over the fastest peer at equal accuracy, on {_hardware()}")
    axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
