"""usage: python -m tests.cuda.emulation [MODULE ARGS...]

Runs a module as `python -m` would, with the pretend GPU. Without one, it only builds the kernels.
"""

import runpy
import sys

from tests.cuda.emulation import EmulationError, install


def main() -> None:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(__doc__)
        return
    try:
        install()
    except EmulationError as error:
        sys.exit(f"error: {error}")
    del sys.argv[0]
    if sys.argv:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
