"""Mutated graph and recipe files must raise FormatError or be fit for use, within two caps."""

import argparse
import collections
import contextlib
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import dataflow as df
from dataflow.serialize import schema
from dataflow.transformations.recipes import files as recipe_files
from tests.serialize import seeds, versions

MEMORY, SECONDS = 256 << 20, 2  # beyond what the process has at its start; of CPU, for one file
ODD = [None, True, False, 0, 1, -1, 2**30, 2**31, 2**63, -(2**63) - 1, 10**400, 1.5, float("nan")]
ODD += ["", " ", "*", ".", "\0", "\ud800", "$9", "$\u0663", "../x", "x" * 5000, "9" * 5000]
ODD += [[], {}, [[]], [None], {"#": 0}, {"type": "Stage"}, [2**40] * 3, [0] * 100]
PIECES = [b"\0", b"\xff", b"\xef\xbb\xbf", b"\r\n", b"\\", b"\\ud800", b'"', b"-", b"e999", b"."]
PIECES += [b"9" * 30, b"0" * 5000, b"[" * 3000, b'{"a":' * 3000, b",", b"]", b"}", b"NaN", b"//"]


class Seed:
    def __init__(self, kind, text):
        self.kind, self.text = kind, text
        self.places = list(seeds.places(json.loads(text)))
        self.alike = collections.defaultdict(list)
        for _, value in self.places:
            self.alike[type(value)].append(value)


def mutated_bytes(seed, rng):
    encoding = rng.choice(["utf-8"] * 9 + ["utf-16", "utf-32"])
    data = bytearray(seed.text.encode(encoding))
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        at, other = (rng.randrange(len(data) + 1) for _ in range(2))
        length = rng.choice([1, 1, 4, 40])
        match rng.randrange(7):
            case 0:
                data[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]]
            case 1:
                data[at : at + 1] = rng.randbytes(1)
            case 2:
                del data[at : at + length]
            case 3:
                del data[at:]
            case 4:
                data[at:at] = rng.choice(PIECES)
            case 5:
                data[at:at] = data[other : other + length]
            case 6:  # this one mostly stays JSON
                if (at := data.find(rng.choice(b"0123456789"), at)) >= 0:
                    data[at] = rng.choice(b"0123456789")
    return bytes(data)


def mutated_structure(seed, rng):
    document = json.loads(seed.text)
    chosen = rng.sample(range(len(seed.places)), rng.choice([1, 1, 1, 2, 3]))
    # From the end of the document, so that no change moves the place of the next.
    for path, old in (seed.places[k] for k in sorted(chosen, reverse=True)):
        holder, key = seeds.holder_of(document, path), path[-1]
        alike = json.loads(json.dumps(rng.choice(seed.alike[type(old)])))
        match rng.randrange(10):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, list):
                holder.insert(key, rng.choice([holder[key], alike]))
            case 1:
                holder[rng.choice([key.upper(), f"{key} ", "type"])] = old
            case 2:
                for _ in range(rng.choice([1, 1, 100, 300])):
                    holder[key] = [holder[key]]
            case 3 | 4:
                holder[key] = rng.choice(ODD)
            case 5 | 6 if type(old) is int:
                holder[key] += rng.choice([-2, -1, 1, 2])
            case 5 if key == "type":
                holder[key] = rng.choice(list(schema.FORMS))
            case _:
                holder[key] = alike
    return json.dumps(document).encode()


def load_graph(path):
    graph = df.load(path, seeds.CALLBACKS)

    def use():
        graph.validate()
        return repr(graph), repr(graph.history), graph.code("cpu"), graph.code("cuda")

    return use


def load_recipe(path):
    recipe = recipe_files.load(path, is_passed=True)

    def use():
        json.dumps(recipe.data, allow_nan=False)
        # Only a transformation knows which values its options take.
        with contextlib.suppress(df.FormatError):
            seeds.program_for(recipe.operator).optimize("cuda", recipe=path).code("cuda")

    return use


class PastCap(BaseException):
    """No handler in a loader catches this."""


def outcome(load, path):
    """Whether it loads or is refused. Anything else is raised."""
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        try:
            use = load(path)
        except df.FormatError as error:
            cause = error
            while cause := cause.__context__:
                if isinstance(cause, MemoryError):
                    raise PastCap("memory") from cause
            assert str(path) in str(error), "the message does not name the file"
            str(error).encode()  # or it could not be printed
            return "refused"
        use()
        return "loaded"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def cap_this_process():
    def interrupt(*_):
        raise PastCap("time")

    signal.signal(signal.SIGPROF, interrupt)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + MEMORY, size + MEMORY))
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "The operator of the recipe")


def run(numbers, folder):
    """Each number gives one file, whatever came before it."""
    graphs = [Seed("graph", text) for text in seeds.saved_graphs(folder).values()] * 3
    graphs += [Seed("graph", path.read_text()) for path in sorted(versions.HERE.glob("sample-*"))]
    recipes = [Seed("recipe", text) for text in seeds.recipes().values()]
    counts, slowest, path = collections.Counter(), 0, Path(folder) / "mutated.json"
    cap_this_process()
    for number in numbers:
        rng = random.Random(number)
        seed = rng.choice(graphs if rng.random() < 0.6 else recipes)
        level = "bytes" if rng.random() < 0.35 else "structure"
        path.write_bytes((mutated_bytes if level == "bytes" else mutated_structure)(seed, rng))
        start = time.process_time()
        try:
            result = outcome(load_graph if seed.kind == "graph" else load_recipe, path)
        except (Exception, PastCap):
            print(f"File {number} failed: {traceback.format_exc(-3)}", file=sys.stderr)
            result = "failed"
        counts[seed.kind, level, result] += 1
        slowest = max(slowest, time.process_time() - start)
    return counts, slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first file")
    parser.add_argument("--folder", help="to keep the last file in")
    options = parser.parse_args()
    os.environ["DATAFLOW_PYTHON_STEPS"] = "0"  # as under pytest
    kept = contextlib.nullcontext(options.folder)
    with kept if options.folder else tempfile.TemporaryDirectory() as folder:
        counts, slowest = run(range(options.first, options.first + options.count), folder)
    for key, count in sorted(counts.items()):
        print(*key, count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{time.process_time():.0f} s, at most {slowest:.2f} s for a file, and {peak} MiB")
    return any(result == "failed" for _, _, result in counts)


if __name__ == "__main__":
    sys.exit(main())
