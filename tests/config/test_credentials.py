import json
import subprocess
import sys

import pytest

from hvbench.config.credentials import Secrets, argument_without_secrets, without_credentials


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


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("hunter2hunter2", "token=hunter2hunter2x", "token=${KEY}x"),
        ("pa\\ss'w\"ord", repr("pa\\ss'w\"ord"), "'${KEY}'"),
        ("pässword", json.dumps("pässword"), '"${KEY}"'),
        ("a/b+c=d/e", "GET /a%2Fb%2Bc%3Dd%2Fe", "GET /${KEY}"),
        ("BEGIN KEY\nMIIEvQ", "[0]<stdout>:BEGIN KEY\n[0]<stdout>:MIIEvQ", "[0]<stdout>:${KEY}\n[0]<stdout>:${KEY}"),
        ("postgres://me:sesame99@db/x", "password sesame99 is wrong", "password ${KEY} is wrong"),
        ("true", "construed as true", "construed as ${KEY}"),
        ("1", "step 1/10", "step 1/10"),
    ],
)
def test_a_secret_is_replaced_by_its_name_however_it_is_printed(value, text, shown):
    assert Secrets({"KEY": value}).hidden_in(text) == shown


@pytest.mark.parametrize(
    ("argument", "shown"),
    [
        ("environment.PLAIN=a=b", "environment.PLAIN=***"),
        ("--set=environment.PLAIN = a", "--set=environment.PLAIN =***"),
        ("environment.NCCL_ALGO=Ring", "environment.NCCL_ALGO=Ring"),
        ("slurm.options=--export=ALL,KEY=a", "slurm.options=--export=ALL,KEY=***"),
        ("ranks=1,2", "ranks=1,2"),
    ],
)
def test_a_command_keeps_all_but_its_secrets(argument, shown):
    assert argument_without_secrets(argument) == shown


def test_a_process_hides_its_own_command_line_and_keeps_its_arguments():
    program = """
import sys, psutil
from hvbench.config.credentials import hide_own_command_line
hide_own_command_line()
print(*psutil.Process().cmdline()[3:5], sys.argv[1])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, "environment.KEY=sesame", "last"], text=True)
    assert printed == "environment.KEY=*** last environment.KEY=sesame\n"
