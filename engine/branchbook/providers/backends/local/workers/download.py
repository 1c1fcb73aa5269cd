"""The worker that fetches the sizes and files of hub models."""

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

from branchbook.core.base_model import Json
from branchbook.core.system.workers import ParentChannel

# Weights, settings and templates: no code and no pickles. Subdirectories and `consolidated` files hold the
# same weights again in other formats.
_ALLOW_PATTERNS = ["*.safetensors", "*.json", "*.jinja"]
_IGNORE_PATTERNS = ["*/*", "consolidated*"]


def fetch_repository(repo: str, directory: str | None = None) -> Json:
    """Download `repo` into `directory`. If `directory` is None, return the size of each file instead."""
    if directory:
        snapshot_download(repo, local_dir=directory, allow_patterns=_ALLOW_PATTERNS, ignore_patterns=_IGNORE_PATTERNS)
        return {}
    files = snapshot_download(repo, dry_run=True, allow_patterns=_ALLOW_PATTERNS, ignore_patterns=_IGNORE_PATTERNS)
    return {"sizes": {file.filename: file.file_size or 0 for file in files}}


def describe_error(error: BaseException) -> Json:
    cause = error.__cause__
    if isinstance(error, GatedRepoError) or isinstance(cause, GatedRepoError):
        return {
            "error": "its owner restricts access",
            "remedy": "Accept its terms on huggingface.co, and set HF_TOKEN to a token of yours.",
        }
    if isinstance(error, RepositoryNotFoundError | HFValidationError) or isinstance(cause, RepositoryNotFoundError):
        return {
            "error": "the hub has no such model",
            "remedy": "Check the name or, for a private model, set HF_TOKEN to a token of yours.",
        }
    return {"error": str(cause or error).strip().partition("\n")[0] or type(cause or error).__name__}


def main() -> None:
    parent = ParentChannel()
    while True:
        try:
            parent.send(fetch_repository(**parent.messages.get()))
        except Exception as error:
            parent.send(describe_error(error))


if __name__ == "__main__":
    main()
