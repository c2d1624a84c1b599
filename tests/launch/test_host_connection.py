import pytest

from hvbench.doctor.host_questions import FolderFacts, folder_facts
from hvbench.errors import UserError
from hvbench.launch.host_connection import HostConnection
from hvbench.launch.processes import require_program


def test_a_refusal_names_the_host_and_later_answers_have_their_type(tmp_path):
    with HostConnection("localhost") as connection:
        with pytest.raises(UserError, match="On host localhost: no-such-program is not a program"):
            connection.call(require_program, ["no-such-program"])
        assert connection.call(require_program, ["sh"]) is None
        facts = connection.call(folder_facts, str(tmp_path / "missing"))
    assert isinstance(facts, FolderFacts)
    assert not facts.exists


def test_every_call_says_why_python_does_not_start(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; print('Out of order', flush=True); os._exit(1)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with HostConnection("localhost") as connection:
        for _ in range(2):
            with pytest.raises(UserError, match="Cannot run hvbench on host localhost: Out of order"):
                connection.call(folder_facts, "/")
