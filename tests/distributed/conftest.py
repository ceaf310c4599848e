import os
from unittest import mock

import pytest


@pytest.fixture
def environ():
    """os.environ, restored afterwards, with whatever group the test made destroyed."""
    import ezpz

    with mock.patch.dict(os.environ):
        yield os.environ
        ezpz.cleanup()
