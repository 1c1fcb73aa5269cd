"""Redaction of keys, addresses and paths from exported notebooks, attachments and query results."""

import os
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from branchbook.core.call import Receipt
from branchbook.core.errors import InputError
from branchbook.core.failure import Failure
from branchbook.core.messages import Blobs, Image, Pdf, Text, TextFile, ToolResult
from branchbook.core.model import Model
from branchbook.core.notebook import Lane, Notebook
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.redaction import KEY_PLACEHOLDER, build_secret_pattern, encode_secret
from branchbook.core.reply import Reply
from branchbook.core.system.home_directory import read_token
from branchbook.core.tool_config import NotebookTool
from branchbook.core.tree import Tree
from branchbook.formats.attachment_references import collect_tree_digests
from branchbook.formats.exporters.tree_transform import transform_tree, transform_value
from branchbook.providers.catalog.config_file import ConfigFile
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.catalog.urls import is_loopback_url
from branchbook.providers.connections.credentials import KeyStore, strip_key
from branchbook.providers.connections.discovery import discover_connections

if TYPE_CHECKING:
    import pyarrow as pa

# Other values are placeholders, such as "not-needed", that ordinary text may hold too.
_SECRET_VALUE = re.compile(r".{12,}|(?=.*\d)(?=.*[A-Za-z]).{7,}")
_MIN_PREFIX_LENGTH = 4
_SECRET_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# These name hosts, accounts, parts of keys and the user's own limits.
_PRIVATE_FAILURES = ("auth", "billing", "rate_limit", "network", "timeout", "cut_short", "limit")
_PATH_START = r"(?:[A-Za-z]:[\\/]|\\\\|~?/|\.\.?/)"
_MODEL_PATH = re.compile(rf"{_PATH_START}.*[\\/]([^\\/]+)[\\/]?")
_LOCATION_PATTERNS = {
    "[address]": re.compile(
        r"\b[a-z][a-z0-9+]{1,15}://[^\s\"'<>]+|\[[0-9a-f:]*::?[0-9a-f:]+\](?::\d+)?|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?"
        r"|(?<![\w.-])[a-z][\w.-]{0,252}:\d{2,5}\b",
        re.IGNORECASE,
    ),
    "[path]": re.compile(rf"(?<![\w<\]]){_PATH_START}(?:[^\s\\/\"'<>]+(?: [^\s\\/\"'<>]+)?[\\/]+)+[^\s\"'<>]*"),
}
_WHITESPACE = string.whitespace.encode()


@dataclass(frozen=True)
class RedactionRules:
    """Mappings from literal strings to their placeholders."""

    keys: Mapping[str, str]
    locations: Mapping[str, str]


def load_redaction_rules(home: Path) -> RedactionRules:
    """Collect the secrets, addresses and paths configured in `home`, without network access."""
    config, keys = ConfigFile(home / "config.toml").read(), KeyStore(home, os.environ)
    links, servers = discover_connections(config, os.environ)[0].values(), config.mcp_servers.values()
    variables = [name for provider in get_providers().values() for name in provider.key_variables]
    variables += [name for link in links for name in link.key_variables]
    variables += ["BRANCHBOOK_TOKEN", "HF_TOKEN", *(server.token_env for server in servers if server.token_env)]
    # `pass_env` also lists non-secret settings, whose values may occur in ordinary text.
    variables += [name for server in servers for name in server.pass_env if _SECRET_NAME.search(name)]
    secrets = [strip_key(os.environ.get(name, "")) for name in variables] + [read_token(home) or ""]
    with suppress(InputError):
        secrets += keys.list_stored_keys()
    public_hosts = {urlsplit(url).netloc for provider in get_providers().values() for url in provider.urls.values()}
    locations = {}
    for url in (*(link.connection.base_url for link in links), *(server.url for server in servers)):
        if url and (address := urlsplit(url)).netloc not in public_hosts:
            locations[url] = "[address]"
            # A bare "localhost:8000" or "gpu" is as likely to be a model's own example.
            if "." in (address.hostname or "") and not is_loopback_url(url):
                locations |= dict.fromkeys((address.netloc, address.hostname or ""), "[address]")
    # An origin's hash would confirm a guess of the URL.
    for connection in (link.connection for link in links):
        if urlsplit(connection.base_url).netloc not in public_hosts and not is_loopback_url(connection.base_url):
            model = Model(connection=connection, id="", name="", context_window=0)
            locations[model.origin.endpoint] = "[address]"
    for directory, placeholder in ((home, "[Branchbook's folder]"), (Path.home(), "~")):
        if len(directory.parts) > 2:
            locations |= dict.fromkeys((str(directory), directory.as_posix()), placeholder)
    return RedactionRules(
        {form: KEY_PLACEHOLDER for key in secrets if _SECRET_VALUE.fullmatch(key) for form in encode_secret(key)},
        locations,
    )


def redact_for_owner(tree: Tree, rules: RedactionRules) -> Tree:
    """Redact keys from all of `tree`, but addresses and paths only from errors, which the user did not write."""
    replace_locations = build_replacer(rules.locations)
    return _replace_in_tree(
        transform_tree(
            tree, lambda value: _transform_error_text(value, lambda text: _redact_locations(replace_locations(text)))
        ),
        rules.keys,
    )


def redact_for_sharing(tree: Tree, rules: RedactionRules) -> Tree:
    return _replace_in_tree(
        transform_tree(tree, _redact_private_fields), {**rules.keys, **rules.locations, **_map_model_paths(tree)}
    )


def redact_failure(failure: Failure) -> Failure:
    status = f"Status {failure.status}. " if failure.status else ""
    return failure.copy_with(message=f"{status}The details are left out of this copy.", hint=None)


def _redact_private_fields(value: Any) -> Any:
    match value:
        case Failure(kind=kind) if kind in _PRIVATE_FAILURES:
            return redact_failure(value)
        case Receipt():
            return value.copy_with(response_id=None)
        case NotebookTool():
            return value.copy_with(server=None, server_name=None)
        case Notebook():
            return value.copy_with(unpriced_allowed=())
    return _transform_error_text(value, _redact_locations)


def _transform_error_text(value: Any, transform: Callable[[str], str]) -> Any:
    """Apply `transform` to error and notice text, which is where addresses and paths appear."""
    match value:
        case Failure():
            return value.copy_with(message=transform(value.message))
        case ToolResult(is_error=True):
            return value.copy_with(text=transform(value.text))
        case Reply(notices=notices) if notices:
            return value.copy_with(notices=tuple(map(transform, notices)))
    return value


def _redact_locations(text: str) -> str:
    for placeholder, pattern in _LOCATION_PATTERNS.items():
        text = pattern.sub(placeholder, text)
    return text


def _map_model_paths(tree: Tree) -> dict[str, str]:
    """Map model names that are file paths, as on some local servers, to their file names."""
    lanes: list[Lane] = [*tree.notebook.lineup, *(lane for cell in tree.cells.values() for lane in cell.lanes)]
    lanes += [lane for cell in tree.cells.values() if cell.switch for lane in cell.switch.before]
    refs = {model for lane in lanes for model in lane.models} | {reply.model for reply in tree.replies.values()}
    refs |= {tree.notebook.context.summariser or "", tree.notebook.context.describer or ""}
    refs |= {choice for cell in tree.cells.values() if cell.switch for choice in cell.switch.choices}
    names = {ref.partition("/")[2] for ref in refs} | {
        reply.receipt.served_model or "" for reply in tree.replies.values()
    }
    short_names, name_counts = {}, Counter[str]()
    for name in sorted(names):
        if path := _MODEL_PATH.fullmatch(name):
            file = path[1]
            name_counts[file] += 1
            short_names[name] = f"{file} ({name_counts[file]})" if name_counts[file] > 1 else file
    return short_names


def build_replacer(replacements: Mapping[str, str]) -> Callable[[str], str]:
    if not replacements:
        return str
    texts = sorted(replacements, key=len, reverse=True)
    # A location must end at a word boundary (/home/ann, not /home/anna). A key matches whatever follows it.
    patterns = (
        build_secret_pattern(text) if replacements[text] == KEY_PLACEHOLDER else rf"{re.escape(text)}(?!\w)"
        for text in texts
    )
    return partial(re.compile("|".join(patterns)).sub, lambda match: replacements.get(match[0], KEY_PLACEHOLDER))


def _replace_in_tree(tree: Tree, replacements: Mapping[str, str]) -> Tree:
    if not replacements:
        return tree
    replace, texts = build_replacer(replacements), sorted(replacements, key=len, reverse=True)
    redacted = transform_tree(tree, lambda value: replace(value) if isinstance(value, str) else value)
    # A provider refuses reasoning that no longer matches its signature. Without an origin it is never sent back.
    changed_replies = [
        new.copy_with(origin=None) for new in redacted.replies.values() if new.parts != tree.replies[new.id].parts
    ]
    return redacted.copy_with(
        redacted.notebook.copy_with(title=_redact_truncated_title(redacted.notebook.title, texts)),
        replies=changed_replies,
    )


def _redact_truncated_title(title: str, private_texts: Sequence[str]) -> str:
    """A title is a truncated prompt, so it may end with a prefix of one of `private_texts`. Remove that prefix."""
    stem = title.removesuffix("…")
    prefixes = (text[:end] for text in private_texts for end in range(len(text), _MIN_PREFIX_LENGTH - 1, -1))
    return next(
        (stem.removesuffix(prefix) + "…" for prefix in prefixes if stem != title and stem.endswith(prefix)), title
    )


def redact_attachments(
    archive: NotebookArchive, keys: Mapping[str, str], locations: Mapping[str, str]
) -> NotebookArchive:
    """Replace `keys` and `locations` in text files. A PDF with a key becomes its text, and an image a marker."""
    blobs, replace_all = dict(archive.blobs), build_replacer({**keys, **locations})
    secret_digests = _find_blobs_containing(blobs, keys)
    private_digests = secret_digests | _find_blobs_containing(blobs, locations)

    if not private_digests:
        return archive

    def redact_text(name: str, digest: str) -> TextFile:
        data = replace_all(blobs[digest].decode(errors="surrogateescape")).encode(errors="surrogateescape")
        blobs[new_digest := sha256(data).hexdigest()] = data
        return TextFile(name=name, digest=new_digest, size=len(data))

    def redact_part(part: Any) -> Any:
        match part:
            case TextFile() if part.digest in private_digests:
                return redact_text(part.name, part.digest)
            case Pdf() if {part.digest, part.text_digest} & secret_digests and part.text_digest in blobs:
                return redact_text(f"{part.name}.txt", part.text_digest)
            case Image() | Pdf() if part.digest in secret_digests:
                return Text(text=f"[{part.name} is left out, because it contains a key]")
            case ToolResult():
                # Parts are visited innermost first, so such an image is a marker by now.
                images: tuple[Image | Text, ...] = part.images
                markers = [image.text for image in images if isinstance(image, Text)]
                retained_images = tuple(image for image in images if isinstance(image, Image))
                return part.copy_with(images=retained_images, text="\n".join([part.text, *markers]))
        return part

    tree = transform_tree(archive.tree, redact_part)
    return NotebookArchive(tree, {digest: blobs[digest] for digest in collect_tree_digests(tree) if digest in blobs})


def _find_blobs_containing(blobs: Blobs, texts: Iterable[str]) -> set[str]:
    """Return their digests. Whitespace is ignored, since a long key may be wrapped."""
    needles = [text.encode(errors="replace").translate(None, _WHITESPACE) for text in texts]
    haystacks = ((digest, data.translate(None, _WHITESPACE)) for digest, data in blobs.items())
    return {digest for digest, haystack in haystacks if any(needle in haystack for needle in needles)}


def redact_table(table: pa.Table, keys: Mapping[str, str]) -> pa.Table:
    import pyarrow as pa
    from pyarrow import compute

    if not keys:
        return table
    pattern, replace_keys = build_secret_pattern(*keys), build_replacer(keys)
    columns = []
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            columns.append(compute.replace_substring_regex(column, pattern, KEY_PLACEHOLDER))
        elif (
            pa.types.is_nested(column.type) and (new := transform_value(old := column.to_pylist(), replace_keys)) != old
        ):
            columns.append(pa.array(new, column.type))
        else:
            columns.append(column)
    # PIVOT makes column names from values.
    return pa.table(columns, names=list(map(replace_keys, table.column_names)))
