"""Triton's interpreter. As a module, it runs our command on a pretend GPU without gsplat's kernels."""

import sys

from tests.cuda.emulation.device import PretendCuda
from tests.cuda.emulation.runtime import pretend_runtime


def quicken_interpreter(replace):
    """It would patch Triton's language again at each call of a helper, which takes most of its time."""
    from triton.runtime import interpreter

    patch_language, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def once(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch_language(function)

    def afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    replace(interpreter, "_patch_lang", once)
    replace(interpreter.GridExecutor, "__call__", afresh)


def run_in_place():
    """A pretend GPU's memory is the host's. Triton 3.0 would copy a tensor that is given twice back twice."""
    from triton.runtime.interpreter import GridExecutor

    GridExecutor._init_args_hst = lambda _, arguments, options: (arguments, options)
    GridExecutor._restore_args_dev = lambda *_: None


if __name__ == "__main__":
    from splat_densify.cli.main import main

    sys.modules["gsplat.cuda._backend"] = None  # so that any of its kernels raises ImportError
    quicken_interpreter(setattr)
    run_in_place()
    pretend_runtime()
    with PretendCuda():
        sys.exit(main())
