"""What an earlier release saved opens in this one."""

import importlib

import pytest
import torch
import yaml

from common.files import FORMAT_VERSION
from tests.support.files import save
from tests.support.folders import assert_identical, checkpoint, series
from tests.support.launch import call
from tests.support.paths import METHODS
from tests.support.skeletons import old_checkpoint


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("method", METHODS)
def test_an_old_checkpoint_loads_and_resumes_with_its_config(method, version, tmp_path):
    old = old_checkpoint(version, method)
    assert (old["format_version"], old["iters"]) == (version, 2)
    torch.save(old, save(tmp_path / "models" / "latest.pth", b""))
    model = importlib.import_module(f"methods.{method}").load(tmp_path)
    assert_identical(dict(model.state_dict()), old.get("ema", old["state_dict"]))

    config = save(tmp_path / "config.yaml", yaml.safe_dump(old["config"]))
    call(f"train_{method}", config, f"log_dir={tmp_path}", "stop_after_steps=3")
    new = checkpoint(tmp_path)
    assert (new["iters"], new["samples_seen"], new["best"]) == (3, 3, old["best"])
    assert list(series(tmp_path, "train/skipped").items()) == [(3, 0)]
    assert {int(moments["step"]) for moments in new["optim_state_dict"]["state"].values()} == {3}
