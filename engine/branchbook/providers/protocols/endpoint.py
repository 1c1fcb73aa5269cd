"""Maps an encoder's path to a URL. Encoders know neither the base URL nor the API version in it."""


def add_version_prefix(path: str, version_prefix: str, base_url: str) -> str:
    """Return `path` under `version_prefix`, unless `base_url` already ends with a version, as pasted URLs often do."""
    root = base_url.partition("?")[0].rstrip("/")
    versions = ("/v1", "/v1beta", "/v1alpha") if version_prefix.startswith("/v1") else (version_prefix,)
    has_version = root.count("/") > 2 and root.endswith(versions)
    return path if has_version else version_prefix + path


def build_url(base_url: str, path: str) -> str:
    """Append `path` to `base_url`. A query in `base_url`, such as Azure's `api-version`, stays at the end."""
    root, _, query = base_url.partition("?")
    url, separator = root.rstrip("/") + path, "&" if "?" in path else "?"
    return url + separator + query if query else url
