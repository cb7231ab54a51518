"""A shell script that answers as nvcc does."""

# What nvcc 13.0.88 prints beside nvvm 13.5.79.
FAILURE = "ptxas trial.ptx, line 9; fatal   : Unsupported .version 9.5; current version is '9.0'"


def write_nvcc(folder, release="13.0", works=True):
    compiling = "exit 0" if works else f'echo "{FAILURE}" >&2; exit 255'
    script = folder / "bin/nvcc"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "release {release}," && exit\n{compiling}\n')
    script.chmod(0o755)
    return folder
