from hypothesis import given
from hypothesis import strategies as st

from branchbook.render.markdown.text_statistics import count_structure
from branchbook.reviewing import text_diff
from branchbook.reviewing.text_diff import compute_similarity_matrix, diff_texts

texts = st.lists(st.sampled_from(["the ", "cat", " sat", "\n", "猫", ", ", "It's ", "<b>", "  "])).map("".join)


def get_changes(left, right):
    return [(span.left.strip(), span.right.strip()) for span in diff_texts(left, right) if not span.same]


@given(texts, texts)
def test_spans_reconstruct_both_texts(left, right):
    spans = diff_texts(left, right)
    assert "".join(span.left for span in spans) == left.lstrip()
    assert "".join(span.right for span in spans) == right.lstrip()
    assert all("".join(span.left.split()) == "".join(span.right.split()) for span in spans if span.same)


@given(st.lists(texts, min_size=1, max_size=4))
def test_similarity_is_symmetric_and_one_for_equal_texts(sample_texts):
    matrix = compute_similarity_matrix([*sample_texts, sample_texts[0]])
    assert matrix == [list(column) for column in zip(*matrix, strict=True)]
    assert matrix[0][-1] == 1
    assert all(0 <= similarity <= 1 for row in matrix for similarity in row)


def test_only_the_changed_words_are_marked():
    assert get_changes("Take a full backup, then\nrestore it.", "Take a snapshot, then restore it.") == [
        ("full backup", "snapshot")
    ]
    assert get_changes("我喜欢猫。", "我喜欢狗。") == [("猫", "狗")]


def test_a_word_shared_by_chance_does_not_split_a_change():
    assert get_changes("Freeze all writes the night before", "Tell everyone on the team today") == [
        ("Freeze all writes the night before", "Tell everyone on the team today")
    ]


def test_similarity_is_the_share_of_words_in_common():
    assert compute_similarity_matrix(["One two, three four", "one TWO five six", "42", "✓", "✗"])[0][1:3] == [0.5, 0]
    assert compute_similarity_matrix(["✓", "✗"])[0][1] == 0


def test_very_long_texts_are_compared_by_line(monkeypatch):
    monkeypatch.setattr(text_diff, "MAX_WORDS", 5)
    assert get_changes("a b c\nd e f\ng h i", "a b c\nd X f\ng h i") == [("d e f", "d X f")]


def test_text_statistics_count_rendered_elements_and_ignore_code():
    text = "# Plan\n\nSee [this](https://example.com) <li>.\n\n- a\n- b\n\n```\n# no heading\n```\n\n|a|\n|-|\n|1|"
    counts = count_structure(text)
    assert [counts[name] for name in ("headings", "paragraphs", "list items", "code blocks", "tables", "links")] == [
        1,
        1,
        2,
        1,
        1,
        1,
    ]
