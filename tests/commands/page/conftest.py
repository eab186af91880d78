import pytest

from support import browsers
from support.tools import slow


@pytest.fixture(scope="session", params=["chromium", slow("firefox")])
def browser(request):
    with getattr(browsers, request.param)() as driver:
        yield driver
