"""Time each library in a process of its own, so that one's idle threads do not slow the next."""

import importlib.metadata
import multiprocessing
import pickle
import tempfile
import time
import warnings
from pathlib import Path

from ..common import best_seconds
from .libraries import LIBRARIES

_TIME_TO_START = 60


def installed():
    """The version of each distribution that is present."""
    versions = {}
    for distribution, _ in LIBRARIES.values():
        try:
            versions[distribution] = importlib.metadata.version(distribution)
        except importlib.metadata.PackageNotFoundError:
            print(f"{distribution} is not installed, so it is left out")
    return versions


def _attempts(library, path, good_enough, to_beat, pipe):
    """Find the loosest tolerance at which the fit counts. Send (seconds, objective) for each attempt."""
    warnings.simplefilter("ignore")
    problem = pickle.loads(path.read_bytes())
    fit = LIBRARIES[library][1](problem)
    pipe.send(None)
    power, counted, objectives = -2, {}, []
    while fit and -13 < power < 4 and power not in counted:
        start = time.perf_counter()
        solution = fit(10.0**power)
        seconds, objective = time.perf_counter() - start, problem.objective(*solution)
        pipe.send((seconds, objective))
        counted[power] = (seconds, objective) if objective <= good_enough else None
        objectives.append(objective)
        has_stalled = objectives[-4:] == [objective] * 4
        is_beaten = len(counted) > 1 and seconds > to_beat
        if library == "fastlogit" or (not counted[power] and (has_stalled or is_beaten)):
            break
        power += 1 if counted[power] else -1
    if accurate := [(*result, power) for power, result in counted.items() if result]:
        seconds, objective, power = min(accurate)
        if seconds < 2 * to_beat + 0.1 or library == "fastlogit":
            pipe.send((best_seconds(lambda: fit(10.0**power), 0.7), objective))


def _run(library, path, good_enough, to_beat):
    """A library is stopped once it clearly cannot be the fastest peer."""
    patience = _TIME_TO_START if library == "fastlogit" else 1.5 * to_beat + 3
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_attempts, args=(library, path, good_enough, to_beat, writer))
    process.start()
    writer.close()
    results = []
    try:
        while reader.poll(patience if results else _TIME_TO_START):
            results.append(reader.recv())
    except EOFError:
        pass
    process.kill()
    process.join()
    return results[1:]


def race(problem, versions, limit):
    """The best time of each library that gets close enough to the lowest objective that any of them reached."""
    import fastlogit

    tight = fastlogit.LogisticRegression(C=problem.C, l1_ratio=problem.l1_ratio, tol=1e-7)
    tight.fit(problem.X.astype(float), problem.y)
    lowest, attempts, fastest = problem.objective(tight.coef_, tight.intercept_), {}, limit
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "problem").write_bytes(pickle.dumps(problem, protocol=5))
        for library, (distribution, _) in LIBRARIES.items():
            if distribution in versions:
                good_enough = lowest * (1 + problem.gap)
                attempts[library] = _run(library, path, good_enough, fastest)
                lowest = min([lowest, *(objective for _, objective in attempts[library])])
                if library != "fastlogit":
                    fastest = min([fastest, *(time for time, value in attempts[library] if value <= good_enough)])
    counted = {
        library: [seconds for seconds, objective in results if objective <= lowest * (1 + problem.gap)]
        for library, results in attempts.items()
    }
    return {library: min(times) for library, times in counted.items() if times}
