"""Is hvbench right about real GPU clusters, and about bad links?

SAMPLES holds others' published measurements, in the folders pytorch-profiler, flight-recorder, steps and scaling.
The part `links` needs root and an idle machine. Its runs in FOLDER are kept, and a second call scores them again.
Without --part, the result is also written to FOLDER, as Markdown. The exit status says whether the targets were met.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.clusters import large_trace, links, samples, scaling
from benchmarks.common import judged
from hvbench.host import hardware
from hvbench.terminal import Progress


def main() -> bool:
    parser = argparse.ArgumentParser("python -m benchmarks.clusters", description=__doc__)
    parser.add_argument("samples", type=Path, metavar="SAMPLES")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parts = {
        "samples": lambda: samples.section(options.samples),
        "scaling": lambda: scaling.section(options.samples),
        "links": lambda: links.section(options.folder.resolve()),
        "large-trace": lambda: large_trace.section(options.samples),
    }
    parser.add_argument("--part", action="append", choices=parts, help="may be repeated; the default is all")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    chosen = options.part or list(parts)
    sections = [
        "# Real GPU clusters, and bad links",
        f"Written by `python -m benchmarks.clusters` on two cores of this CPU: {hardware.cpu_name()}.",
    ]
    with Progress("part", len(chosen), every_s=0) as progress:
        for done, name in enumerate(chosen):
            progress.update(done, name)
            sections.append(parts[name]().strip())
    page = "\n\n".join(sections) + "\n"
    print(page)
    if not options.part:
        (options.folder / "clusters.md").write_text(page)
    return judged(result_meets_it=False) not in page


if __name__ == "__main__":
    sys.exit(not main())
