"""The launcher of a user's command, with commands that need no framework."""

import http.client
import os
import signal
import sys
from dataclasses import asdict

import pytest
from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts

from hvbench.launch.keeper import RankSpec
from hvbench.launch.placeholders import filled, names_in, partly_filled
from hvbench.launch.ranks import RankStart, run_ranks
from hvbench.launch.rendezvous import Rendezvous, slots_of
from hvbench.launch.user_command import CommandJob
from tests.support.launch import run


def printed(command, start, folder, **options):
    job = CommandJob(command, start, {"localhost": 2}, str(folder), **options)
    lines = run(*job.launcher(), env={"NOTE": "a  $(b)"}).stdout.splitlines()
    return sorted(line.partition(":")[2] for line in lines)


def test_each_rank_gets_the_variables_of_both_launchers_and_its_placeholders(tmp_path):
    command = 'echo {rank}/{ranks} $RANK/$WORLD_SIZE $HOROVOD_RANK/$HOROVOD_SIZE $MASTER_ADDR "${NOTE}" {{rank}} "$PWD"'
    assert printed(command, "per_rank", tmp_path) == [
        f"{rank}/2 {rank}/2 {rank}/2 127.0.0.1 a  $(b) {{rank}} {tmp_path}" for rank in (0, 1)
    ]


@pytest.mark.parametrize(("start", "line"), [("once", "none none 2 0"), ("per_host", "none 2 2 0")])
def test_a_command_with_its_own_launcher_runs_once_and_is_no_rank(tmp_path, start, line):
    command = "echo ${RANK-none} ${PET_NPROC_PER_NODE-none} {ranks_per_host} {host_rank}$CUDA_VISIBLE_DEVICES"
    assert printed(command, start, tmp_path, hides_gpus=True) == [line]


def test_a_program_that_ignores_the_request_to_stop_is_killed():
    program = f"""
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.kill(int(os.environ["LAUNCHER"]), {signal.SIGTERM.value})
time.sleep(600)
"""
    spec = RankSpec([sys.executable, "-c", program], {"LAUNCHER": str(os.getpid())}, "/")
    end = run_ranks([RankStart(0, spec, None)], stop_within_s=0.2)
    assert end.was_asked_to_stop


def test_only_single_braces_around_a_name_are_a_placeholder():
    command = """x {a} {{a}} ${a} {a,b} '{"a": {"b": 1}}' {c}"""
    assert names_in(command) == {"a", "c"}
    assert filled(partly_filled(command, {"a": 1}), {"c": 2}) == """x 1 {a} ${a} {a,b} '{"a": {"b": 1}}' 2"""


def test_ranks_are_numbered_as_horovod_numbers_them():
    expected = get_host_assignments(parse_hosts("a:1,b:3,c:2"), 6)
    for slot, of_horovod in zip(slots_of({"a": 1, "b": 3, "c": 2}), expected, strict=True):
        assert asdict(of_horovod).items() <= (asdict(slot) | {"hostname": slot.host}).items()


def test_the_store_keeps_an_address_until_all_ranks_of_its_scope_have_connected():
    with Rendezvous("127.0.0.1", slots_of({"a": 2})) as store:

        def ask(method, path, body=None):
            connection = http.client.HTTPConnection(*store.server_address, timeout=30)
            connection.request(method, path, body)
            answer = connection.getresponse()
            return answer.read() if answer.status == 200 else answer.status

        assert ask("GET", "/global/0") == 404
        ask("PUT", "/global/0", b"\0address")
        ask("DELETE", "/global/0")
        assert ask("GET", "/global/0") == b"\0address"
        ask("DELETE", "/global/1")
        assert ask("GET", "/global/0") == 404
        store.shutdown()
