import pytest

pytest.register_assert_rewrite("tests.codemods.helpers", "tests.codemods.harness")
collect_ignore = ["projects"]


@pytest.fixture(scope="session")
def harness(framework_python, tmp_path_factory):
    from tests.codemods.harness import Harness

    running = Harness(framework_python, tmp_path_factory.mktemp("codemods"))
    yield running
    running.close()
