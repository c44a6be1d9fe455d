import pytest

from tests.service.web.browsing import sign_in


@pytest.fixture
def tab(browser, site):
    """A signed-in admin's tab. It must load nothing from outside, and run into no policy."""
    with browser.new_context() as context:
        tab, loaded, logged = context.new_page(), [], []
        tab.on("request", lambda request: loaded.append(request.url))
        tab.on("console", lambda message: logged.append(message.text))
        tab.goto(site.url)
        sign_in(tab, site)
        yield tab
        assert all(url.startswith(site.url) for url in loaded)
        assert not [line for line in logged if "Content Security Policy" in line]
