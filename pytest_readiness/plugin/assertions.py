"""Makes pytest report assertions that hold, which is how a bare `assert` becomes evidence."""

import pytest
from _pytest.assertion import rewrite

_CACHE_TAG = ".readiness"


def count_assertions(config: pytest.Config) -> None:
    config._inicache["enable_assertion_pass_hook"] = True
    # Bytecode that another run cached without the hook would never call it, so this run has a cache of its own.
    usual = rewrite.PYC_TAIL
    if not usual.startswith(_CACHE_TAG):
        rewrite.PYC_TAIL = _CACHE_TAG + usual
        config.add_cleanup(lambda: setattr(rewrite, "PYC_TAIL", usual))
