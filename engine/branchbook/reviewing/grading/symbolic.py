"""Equivalence of mathematical expressions, by math-verify.

It runs in a worker process: the import takes most of a second, and its own timeouts need the main thread.
"""

from functools import lru_cache

from branchbook.core.system.workers import PredicateWorker, serve_predicate

TIMEOUT_SECONDS = 5.0
_MAX_EXPRESSION_CHARACTERS = 1000

_worker = PredicateWorker("branchbook.reviewing.grading.symbolic")


@lru_cache(maxsize=10_000)
def is_equivalent(expected: str, answer: str) -> bool:
    """Compare two LaTeX expressions. A comparison that times out is False."""
    if max(len(expected), len(answer)) > _MAX_EXPRESSION_CHARACTERS:
        return False
    return bool(_worker.call(expected, answer, timeout_seconds=TIMEOUT_SECONDS))


if __name__ == "__main__":
    import math_verify

    def verify_expressions(*expressions: str) -> object:
        latex = (f"${text.replace('×', r' \times ')}$" for text in expressions)
        expected, answer = (
            math_verify.parse(text, [math_verify.LatexExtractionConfig()], parsing_timeout=None) for text in latex
        )
        return math_verify.verify(expected, answer, timeout_seconds=None)

    # The first call builds the parser, which must not count against a request's timeout.
    verify_expressions(r"\sqrt{x}", r"\frac{x}{2}")
    serve_predicate(verify_expressions)
