"""Run the named benchmarks, or all of them, each in a separate process."""

import subprocess
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent
BENCHMARK_NAMES = sorted(
    {path.stem for path in BENCHMARK_DIRECTORY.glob("*.py")} - {"run", "common"}
)

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARK_NAMES:
        if name not in BENCHMARK_NAMES:
            raise SystemExit(
                f"Unknown benchmark {name!r}. Choose from: {', '.join(BENCHMARK_NAMES)}."
            )
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
