import pytest

from tests.conversions.running import SharingSession


@pytest.fixture(scope="session")
def conversions(smoke):
    """Verifies as `cfgx convert` does: generated files are imported, and a source's Python is only read."""
    with SharingSession(smoke) as session:
        yield session
