import shutil

import pytest


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--delay", "10"], "not a time with a unit"),
        (["--delay=-5ms"], "not a time with a unit"),
        (["--delay", "10s"], "more than the 1s"),
        (["--loss", "0.02"], "not a percentage"),
        (["--loss", "100%"], "not a percentage"),
        (["--loss", "1%", "--slow-host", "c"], "which are a, b"),
        (["--slow-host", "b"], "--link, --loss or --delay"),
    ],
)
def test_a_wrong_option_is_named(cli, options, cause):
    assert cause in cli.error("lab", *options, "--", "true")


def test_loss_names_the_package_that_it_lacks(cli, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name, path: None if name == "nft" else name)
    assert "apt-get install nftables" in cli.error("lab", "--loss", "1%", "--", "true")
