from branchbook.render.charts.theme import build_model_labels


def test_names_that_differ_only_in_the_middle_keep_that_part():
    models = ["local/smollm2-135m-instruct", "local/smollm2-1.7b-instruct", "local/qwen3"]
    assert build_model_labels(models, 17) == ["…135m-instruct", "…1.7b-instruct", "qwen3"]
