import pytest

pytest.register_assert_rewrite("tests.model.reference", "tests.model.trial")
