from tests.e2e.conftest import browser, context, page

__all__ = ["browser", "context", "page"]
