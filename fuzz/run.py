"""Fuzz one target with atheris (`pip install atheris`). From the repository's root:

    python -m fuzz.run files -max_total_time=120

Other arguments go to libFuzzer. It starts from the tests' samples, and leaves a failing input in the
system's temporary folder. Give that file as an argument to run it again.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["otel_stall"]):
    from fuzz.targets import TARGETS


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    name, *options = sys.argv[1:]
    target = TARGETS[name]
    folder = Path(tempfile.gettempdir(), f"otel-stall-fuzz-{name}")
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    inputs = [] if any(not option.startswith("-") for option in options) else [str(folder / "corpus")]
    limits = ["-max_len=16384", "-timeout=10", f"-artifact_prefix={folder}/"]
    mutator = target.mutator and (lambda data, size, seed: target.mutator(data, seed, atheris.Mutate)[:size])
    atheris.Setup([sys.argv[0], *limits, *options, *inputs], target.check, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
