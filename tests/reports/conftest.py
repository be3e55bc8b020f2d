import pytest


@pytest.fixture(params=[1280, 375])
def width(request, page):
    page.set_viewport_size({"width": request.param, "height": 667})
    return request.param
