"""Finding a checkpoint from whatever path is given."""

import os
import shutil
from pathlib import Path

import pytest

from support.builders import checkpoint, dense, trained, v1
from support.tools import restored, result


@pytest.mark.parametrize(
    "part",
    [
        "model.ckpt",
        "model.ckpt.index",
        "model.ckpt.data-00000-of-00001",
        "checkpoint",
        ".",
        "./",
    ],
)
def test_every_part_of_a_checkpoint_leads_to_it(part):
    os.mkdir("other")
    shutil.copy(checkpoint(trained) + ".meta", "other/graph.meta")
    assert restored(part)
    assert restored("other/graph.meta", weights=part)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]
)
def test_text_with_a_misleading_suffix_and_a_foreign_state_file(encoding):
    meta = v1.MetaGraphDef.FromString(
        Path(checkpoint(trained, "m-2") + ".meta").read_bytes()
    )
    checkpoint(dense, "m-10")
    Path("graph.pb").write_bytes(
        f"# hello\n{meta}".replace("\n", "\r\n").encode(encoding)
    )
    Path("checkpoint").write_bytes(
        'model_checkpoint_path: "C:\\\\them\\\\m-2"\r\n'.encode(encoding)
    )
    assert restored("graph.pb")


def test_stale_state_file_and_home_folder(monkeypatch):
    checkpoint(trained, "m-9")
    checkpoint(trained, "m-10")
    Path("checkpoint").write_text('model_checkpoint_path: "m-11"')
    monkeypatch.setenv("HOME", os.getcwd())
    found = result("model_prof", "~/")
    assert found["weights"].endswith("m-10")
    assert "not there" in found["warnings"][0]
