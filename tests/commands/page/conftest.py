import pytest

from support import browsers


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def browser(request):
    with getattr(browsers, request.param)() as driver:
        yield driver
