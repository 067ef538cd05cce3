import pytest

pytest.register_assert_rewrite("integrations.decisions", "integrations.clients")
