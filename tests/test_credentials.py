import pytest

from hvbench.credentials import without_credentials


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("at http://me:p@ss/w0rd@host:5000/x now", "at http://host:5000/x now"),
        ('{"a": "https://host/?X-Amz-Signature=abc&b=1", "b": "me@host"}', '{"a": "https://host/", "b": "me@host"}'),
        ("retries exceeded with url: /api/get?token=abc (refused)", "retries exceeded with url: /api/get (refused)"),
        ("Is it sqlite:///runs.db? Yes.", "Is it sqlite:///runs.db? Yes."),
    ],
)
def test_only_logins_and_queries_go(text, kept):
    assert without_credentials(text) == kept
