"""CPU time to render replies, beside markdown-it-py with Pygments."""

import random
from time import process_time

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from branchbook.render.markdown.incremental import render_blocks
from tests.bench.figures import Measurement, report

WORDS = ["table", "index", "backup", "the", "a", "before", "lock", "rows", "migrate", "verify", "of", "and"]
# At 200 tokens a second, four characters a token and 30 frames a second.
FRAME_LENGTH = 27


def generate_reply(seed, length):
    """No two replies share a block, so that no cache affects the result."""
    rng = random.Random(seed)

    def words(count):
        return " ".join(rng.choices(WORDS, k=count))

    def lines(count, line):
        return "\n".join(line(rng.randrange(10**6)) for _ in range(count))

    kinds = [
        lambda: f"## {words(4)}\n\n{words(30)} **{words(2)}** `{words(1)}` {words(20)}.",
        lambda: f"{words(40)} $x^{{{rng.randrange(10**6)}}}$ {words(20)}.",
        lambda: lines(5, lambda _: f"- **{words(2)}**: {words(10)}"),
        lambda: "| a | b |\n|---|---|\n" + lines(5, lambda n: f"| {words(4)} | {n} |"),
        lambda: "```python\n" + lines(8, lambda n: f'rows = run("{words(2)}", {n})') + "\n```",
    ]
    text = ""
    while len(text) < length:
        text += rng.choice(kinds)() + "\n\n"
    return text


def measure_mean_milliseconds(render, texts):
    start = process_time()
    for text in texts:
        render(text)
    return (process_time() - start) * 1000 / len(texts)


def measure():
    lexer, formatter = PythonLexer(), HtmlFormatter(nowrap=True)
    peer = MarkdownIt("js-default", {"highlight": lambda code, *_: highlight(code, lexer, formatter)}).render
    render_blocks(generate_reply(-1, 8000))
    lanes = [generate_reply(seed, 8000) for seed in range(1000, 1016)]
    frames = [text[:end] for end in range(FRAME_LENGTH, 8000, FRAME_LENGTH) for text in lanes]
    finished = [generate_reply(seed, 1800) for seed in range(2, 802)]
    for name, render, texts in [
        ("Render a frame, 16 streams of 2,000 tokens", lambda text: render_blocks(text, streaming=True), frames),
        ("Render a reply, 800 of 450 tokens", render_blocks, finished),
    ]:
        ours, theirs = measure_mean_milliseconds(render, texts), measure_mean_milliseconds(peer, texts[::17])
        yield Measurement(name, ours, "ms", peers={"markdown-it-py with Pygments": theirs})


if __name__ == "__main__":
    report(measure())
