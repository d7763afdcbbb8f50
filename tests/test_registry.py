import os

import pytest
from support import python


def install(folder, package, group, name, target):
    info = folder / f"{package}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[kasr.{group}]\n{name} = {target}\n")


@pytest.fixture
def command(tmp_path):
    return lambda *words, **kwargs: python(
        "-m", "kasr", *words, env=os.environ | {"PYTHONPATH": str(tmp_path)}, **kwargs
    )


def test_a_broken_plugin_is_listed_and_fails_only_when_chosen(tmp_path, command):
    install(tmp_path, "wreck", "models", "broken", "no_such_module:Model")
    install(tmp_path, "ruin", "commands", "crumble", "no_such_module:command")
    assert "wreck 1.0" in command("plugins").stdout
    assert "crumble" in command("--help").stdout
    assert "'broken' of wreck does not import" in command("check", "demo", "model.name=broken", status=1).stderr
    assert "'crumble' of ruin does not import" in command("crumble", "--any", status=1).stderr


def test_a_clash_names_both_owners(tmp_path, command):
    install(tmp_path, "rival", "models", "conformer", "no_such_module:Model")
    message = command("check", "demo", status=1).stderr
    assert "rival" in message
    assert "kasr" in message


def test_listing_imports_no_plugin():
    code = "from kasr import registry; import sys; [registry.entries(k) for k in registry.KINDS]; print(*sys.modules)"
    assert "kasr_plugins" not in python("-c", code).stdout
