"""The `nerfstudio.method_configs` entry point.

Every nerfstudio command loads it, and an exception here would stop them all. For anything but a
`MethodSpecification`, nerfstudio prints the object in a warning and goes on, so a failure becomes a sentence.
"""


def _load() -> object:
    try:
        from splat_densify.nerfstudio.specification import specification

        return specification()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".replace("[", "(").replace("]", ")")  # no markup for rich
        return f"splatfacto-score, which needs nerfstudio 1.1.5 or later ({cause}),"


METHOD = _load()
