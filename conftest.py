import numpy as np
import pytest
from hypothesis import settings

import fastema as fe

collect_ignore = ["fastema/training/_device.py"]  # it has no examples, and imports torch

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, fe=fe)
