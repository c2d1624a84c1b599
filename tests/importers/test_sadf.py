"""`sadf -d`, `-p` and `-j`. The files in inputs/sysstat are sysstat 12.6's output. The twins are of one recording."""

import pytest

from tests.importers.logs import INPUTS, MIB

SAMPLE = INPUTS / "sadf-d.txt"
REAL = INPUTS / "sysstat"


def rows(header, *cells, host="alder"):
    """A row every ten seconds."""
    lines = [f"{host};10;2024-03-15 12:00:{10 * (number + 1)} UTC;{row}\n" for number, row in enumerate(cells)]
    return f"# hostname;interval;timestamp;{header}\n{''.join(lines)}"


def test_a_full_link_is_found_with_its_speed(imported):
    result = imported(SAMPLE)
    assert result.hosts == ["alder"]
    assert result.wall_s == 30
    assert result.column("nics", "sent_bytes")[-1] == 110_000 * 1024 * 30
    assert result.launch.imported[0].summary == "3 intervals of 1 interface, eth0 at 1 Gbit/s"
    assert result.findings["bottleneck"]["cause"] == "link"


@pytest.mark.parametrize("name", ["d.txt", "p.txt", "seconds.txt"])
def test_every_layout_gives_the_same_tables(imported, name):
    result = imported(REAL / name)
    (host,) = result.launch.hosts
    assert (host.name, host.cores) == ("vm", 2)
    assert host.memory_bytes == pytest.approx(24_150 * MIB, rel=0.005)
    assert result.column("cpu", "busy_s") == pytest.approx([0, 1.99, 3.5322, 5.5122])
    assert result.column("cpu", "memory_available_bytes")[1] == pytest.approx(23_838_676 * 1024)
    assert result.column("disk", "read_bytes") == [0, 400 * 512, 1880 * 512, 3688 * 512]
    assert result.column("nics", "sent_bytes", name="lo")[1] == pytest.approx(4.22 * 1024, abs=1)
    assert result.column("nics", "errors", name="lo") == [0, 0, 0, 0]


def test_errors_and_drops_are_counted_in_both_directions(imported):
    traffic = rows("IFACE;rxkB/s;txkB/s", "eth0;1,00;2,00", "eth0;1,00;2,00")
    faults = rows("IFACE;rxerr/s;txerr/s;rxdrop/s;txdrop/s", "eth0;0,10;0,20;1,00;0,00", "eth0;0,00;0,00;1,00;2,00")
    result = imported(traffic + faults)
    assert result.column("nics", "errors") == pytest.approx([0, 3, 3])
    assert result.column("nics", "drops") == [0, 10, 40]


def test_a_disk_is_not_counted_again_as_its_partition_or_volume(imported):
    lines = "".join(f"alder;10;2024-03-15 12:00:10 UTC;{name};1.00;2.00\n" for name in ("sda", "sda1", "dm-0", "sdb"))
    assert imported(rows("DEV;rkB/s;wkB/s") + lines).column("disk", "written_bytes") == [0, 40 * 1024]


def test_an_interval_that_was_rounded_leaves_no_gap(imported):
    text = SAMPLE.read_text().replace("10:00:20", "10:00:19")
    assert imported(text).column("nics", "sent_bytes") == [110_000 * 1024 * seconds for seconds in (0, 10, 19, 30)]


def test_joined_files_are_several_hosts(imported):
    text = SAMPLE.read_text()
    assert imported(text + text.replace("alder", "birch")).hosts == ["alder", "birch"]


def test_cpu_shares_are_left_out_unless_the_cores_are_known(imported):
    cpu = rows("CPU;%user;%iowait;%steal;%idle", "-1;50.00;0.00;0.00;50.00")
    assert "-P ALL" in imported.error(cpu)
    result = imported(cpu + SAMPLE.read_text())
    assert "does not tell the cores" in result.notes
    assert result.column("cpu", "busy_s") == []


@pytest.mark.parametrize(
    "content",
    [(REAL / "in-one-line.txt").read_text(), "<sysstat>\n<host>\n", b"\x96\xd5\x75\x21\x0c\x06\x01\x00"],
    ids=["-dh", "-x", "binary"],
)
def test_another_layout_gets_the_command_that_converts_it(imported, content):
    assert "a layout that is not read. Use `sadf -d FILE" in imported.error(content)


@pytest.mark.parametrize("zone", ['"utc": 1', '"tz": "UTC"'])
def test_the_json_gives_the_same_tables_as_the_lines(imported, zone):
    of_json = imported((REAL / "twin.json").read_text().replace('"utc": 1', zone))
    of_lines = imported(REAL / "twin.txt")
    assert of_json.launch.hosts == of_lines.launch.hosts
    for table in ("cpu", "nics", "disk"):
        assert len(of_json.run.frames[table]) > 0
        assert of_json.run.frames[table].equals(of_lines.run.frames[table])


def test_json_that_is_cut_off_names_the_layout_to_use(imported):
    assert "cut off or damaged. Use `sadf -d FILE" in imported.error((REAL / "twin.json").read_text()[:2000])
