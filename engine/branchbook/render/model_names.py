"""Masking model names in text that a blind voter reads."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from branchbook.core.messages import Text
from branchbook.core.reply import Reply
from branchbook.providers.resolver.vocabulary import get_vocabulary

_PLACEHOLDER = "[name hidden]"
_NAME_PREFIXES = (
    r"I am|I['’]m|my name is|call me|you are|you['’]re|je suis|ich bin|soy|sou|sono|我是|私は",
    r"\A@|\A/model",
    r"(?:I am|I['’]m|I was|as an?) [^.!?\n]{0,80}? (?:by|from)",
)
# Search tools add the vendor's name to the links that they cite.
_TRACKING_PARAMETER = re.compile(r"[?&]utm_source=(?:openai|chatgpt\.com|perplexity)(?![\w&])")
_REST_OF_SENTENCE = r"(?:[^.!?。\n]|\.(?=\w)){0,200}"


def build_name_masker(replies: Iterable[Reply]) -> Callable[[str], str]:
    """Mask the ids of the models of `replies` anywhere, and any model's or vendor's name in a self-introduction.

    Elsewhere, a name such as Claude or Google is left alone: it may be the answer that is being voted on.
    """
    return _compile_masker(_collect_model_ids(replies))


def mask_replies(replies: Sequence[Reply]) -> list[Reply]:
    mask_text = build_name_masker(replies)

    def mask_reply(reply: Reply) -> Reply:
        parts = (part.copy_with(text=mask_text(part.text)) if isinstance(part, Text) else part for part in reply.parts)
        return reply.copy_with(parts=tuple(parts))

    return list(map(mask_reply, replies))


def _collect_model_ids(replies: Iterable[Reply]) -> frozenset[str]:
    """Each id is given whole, without its connection and vendor, and without its tag or release date."""
    ids = {id_ for reply in replies for id_ in (reply.model, reply.receipt.served_model) if id_}
    ids |= {id_.rpartition("/")[2] for id_ in ids}
    ids |= {re.sub(r":.*|-latest$|-20\d\d-?\d\d-?\d\d$", "", id_) for id_ in ids}
    return frozenset(ids - {""})


@lru_cache(maxsize=32)
def _compile_masker(model_ids: frozenset[str]) -> Callable[[str], str]:
    words = {word for vendor in get_vocabulary().vendors for word in vendor.names | vendor.families | vendor.series}
    name = _join_alternatives({"chatgpt", *model_ids, *(word for word in words if len(word) > 2)})
    version = r"\d[a-z0-9]*+(?:\.\d[a-z0-9]*+)*+"
    full_name = rf"(?<![a-z0-9]){name}(?![a-z])(?:[- ]?(?:{name}(?![a-z])|{version}))*+"
    prefix = rf"(?<![a-z])(?:{'|'.join(_NAME_PREFIXES)})[ *_\"“]*"
    introduction = rf"(?:{prefix}{full_name}|\bas {full_name}, I\b){_REST_OF_SENTENCE}|^[—–] ?{full_name}$"
    # An id that is a plain word, such as "auto" or "default", also occurs in ordinary text.
    distinctive_ids = {id_ for id_ in model_ids if len(id_) > 3 and not id_.isalpha()}
    name_pattern, introduction_pattern, id_pattern = (
        re.compile(pattern, re.IGNORECASE | re.MULTILINE)
        for pattern in (full_name, introduction, rf"(?<![a-z0-9]){_join_alternatives(distinctive_ids)}(?![a-z0-9])")
    )

    def mask_text(text: str) -> str:
        text = introduction_pattern.sub(lambda match: name_pattern.sub(_PLACEHOLDER, match[0]), text)
        text = _TRACKING_PARAMETER.sub("", text)
        return id_pattern.sub(_PLACEHOLDER, text) if distinctive_ids else text

    return mask_text


def _join_alternatives(names: Iterable[str]) -> str:
    """Longest first. In a name with a version, any separator matches: claude-opus-5-6 matches Claude Opus 5.6."""
    patterns = (
        "[-_.: ]?".join(map(re.escape, re.split("[-_.: ]", name))) if re.search(r"\d", name) else re.escape(name)
        for name in sorted(names, key=len, reverse=True)
    )
    return f"(?:{'|'.join(patterns)})"
