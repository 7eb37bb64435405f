"""What a run leaves on disk, and how it goes on from there."""

import json
import re

import pytest
import torch

from tests.support.folders import (
    assert_identical,
    assert_same_run,
    checkpoint,
    fingerprint,
    models,
    reproducible_rows,
    rows,
    series,
)
from tests.support.launch import call, refusal
from tests.support.toy_runs import TOY, refused, train


def test_the_folder_holds_what_the_manual_lists(whole):
    names = {"config.yaml", "worklog.txt", "train.events", "metrics.jsonl", "pictures", "models"}
    assert {path.name for path in whole.iterdir()} == {*names, ".lock"}
    assert models(whole) == ["best.pth", *(f"epoch-{n}.pth" for n in (1, 2, 3, 4)), "latest.pth"]
    saved = checkpoint(whole)
    assert [saved[key] for key in ("epoch", "iters", "batch_size", "epoch_size")] == [4, 20, 4, 5]
    assert saved["format_version"] == 1 and saved["config"]["base_lr"] == 0.01
    assert saved["train_loss"] == series(whole, "train/loss")[20]
    assert list(series(whole, "val/error")) == [0, 5, 10, 15, 20]
    events = b"".join(path.read_bytes() for path in (whole / "train.events").iterdir())
    for tag in (b"train/loss_batch", b"train/lr", b"val/error", b"val/grey"):
        assert tag in events


def test_the_worklog_opens_with_the_set_up_and_keeps_the_ports_line(whole):
    lines = [line[20:] for line in (whole / "worklog.txt").read_text().splitlines()]
    assert [line.split()[0] for line in lines[:4]] == ["1", "Total", "Source", "Parameters"]
    clock, number = r"\d\d:\d\d:\d\d", r"[\d.e-]+"
    shape = rf"{number} b/s,passed:{clock},eta:{clock},data_time:{number},lr:{number},"
    ports_line = shape + rf"\[1/4:2/5\] ==> loss:{number}"
    assert re.fullmatch(ports_line + rf" \({number} samples/s\)", lines[5])


def test_logged_losses_are_means_of_their_steps(whole, run):
    each = series(train(run, "log_every=1"), "train/loss_batch")
    assert series(whole, "train/loss_batch")[4] == pytest.approx((each[3] + each[4]) / 2)
    assert series(whole, "train/loss")[10] == pytest.approx(sum(each[n] for n in range(6, 11)) / 5)


def test_the_saved_config_reruns_the_run(whole, run):
    call(TOY, whole / "config.yaml", f"log_dir={run}")
    assert_same_run(whole, run)


def test_the_seed_matters_and_the_number_of_workers_does_not(whole, run, tmp_path):
    assert_same_run(whole, train(run, "num_workers=2"))
    assert reproducible_rows(train(tmp_path / "other", "seed=1")) != reproducible_rows(whole)


@pytest.mark.parametrize("precision", ["false", "fp16", "bf16"])
@pytest.mark.parametrize(
    "accident", ["signal_at=1", "signal_at=7", "signal_at=10", "signal_in_validation=10"]
)
def test_a_stop_signal_saves_and_the_rerun_is_exact(accident, precision, run, tmp_path):
    precision = f"mixed_precision={precision}"
    train(run, accident, precision)
    assert checkpoint(run)["iters"] == int(accident.partition("=")[2])
    assert_same_run(train(tmp_path / "whole", precision), train(run, precision))


@pytest.mark.parametrize("step", [0, 10, 20])
def test_a_crash_in_validation_costs_neither_steps_nor_the_validation(step, whole, run):
    with pytest.raises(ZeroDivisionError):
        train(run, f"crash_in_validation={step}")
    assert step == 0 or checkpoint(run)["iters"] == step
    assert_same_run(whole, train(run))


def test_stop_after_steps_leaves_the_schedule_alone(whole, run, capsys):
    train(run, "stop_after_steps=8")
    assert checkpoint(run)["iters"] == 8 and "drop stop_after_steps" in capsys.readouterr().out
    assert_same_run(whole, train(run))


def test_a_finished_run_says_so_touches_nothing_and_can_be_extended(whole, capsys):
    before = fingerprint(whole)
    capsys.readouterr()
    train(whole)
    assert re.search("is finished.*n_total_epoch.*another log_dir", capsys.readouterr().out)
    assert fingerprint(whole) == before
    assert checkpoint(train(whole, "n_total_epoch=5"))["iters"] == 25
    assert "n_total_epoch: 4 -> 5" in (whole / "worklog.txt").read_text()


def test_a_changed_rate_applies_and_a_changed_epoch_length_is_refused(run):
    train(run, "stop_after_steps=8")
    assert "minibatch_per_epoch=5, not 6" in refused(run, "minibatch_per_epoch=6")
    assert series(train(run, "base_lr=0.5"), "train/lr")[10] == 0.5


def test_a_changed_batch_goes_on_from_the_same_sample(run):
    train(run, "stop_after_steps=8")
    assert checkpoint(train(run, "batch_size=2"))["samples_seen"] == 8 * 4 + 12 * 2


def test_an_epoch_can_be_one_pass_and_keeps_its_length_when_the_data_grows(run):
    train(run, "minibatch_per_epoch=null", "samples=10", "stop_after_steps=4")
    assert checkpoint(train(run, "minibatch_per_epoch=null", "samples=40"))["iters"] == 4 * 3


def test_a_small_set_does_not_shorten_the_run(run):
    assert checkpoint(train(run, "samples=3"))["samples_seen"] == 20 * 4


def test_epoch_files_are_thinned_and_pruned(run):
    train(run, "n_total_epoch=9", "model_save_freq_epoch=2", "keep_last=2")
    assert models(run) == ["best.pth", "epoch-6.pth", "epoch-8.pth", "latest.pth"]


def test_validation_by_fractions_of_an_epoch_and_always_at_the_end(run, tmp_path):
    assert list(series(train(run, "validate_every=1.5"), "val/error")) == [0, 8, 15, 20]
    often = train(tmp_path / "often", "validate_every=0.4", "n_total_epoch=1")
    assert list(series(often, "val/error")) == [0, 2, 4, 5]


def test_best_and_patience_outlive_a_resume(run, capsys):
    words = ("scores=[9,3,4,3,5,1,1]", "n_total_epoch=6", "early_stop=3")
    train(run, *words, "stop_after_steps=12")
    train(run, *words)
    assert (checkpoint(run, "best.pth")["iters"], checkpoint(run)["iters"]) == (5, 20)
    assert "stopped early" in capsys.readouterr().out
    assert checkpoint(train(run, *words, "early_stop=4"), "best.pth")["iters"] == 25


def test_other_validation_data_sets_a_new_mark(run):
    train(run, "scores=[9,1,5,6,7]", "stop_after_steps=5")
    train(run, "scores=[9,1,5,6,7]", "validation_data_path=there")
    assert [checkpoint(run, name)["iters"] for name in ("best.pth", "replaced-best.pth")] == [10, 5]


def test_an_early_stopped_run_can_be_rolled_back(run):
    words = ("scores=[9,3,4,5,6]", "early_stop=2")
    assert checkpoint(train(run, *words))["iters"] == 15
    assert checkpoint(train(run, *words, "loadmodel=2", "scores=[9,3,4,1,1]"))["iters"] == 20


def test_pretrained_starts_at_step_zero_and_then_the_run_outranks_it(whole, run, tmp_path):
    words = (f"pretrained={whole / 'models' / 'latest.pth'}",)
    train(run, *words, "stop_after_steps=8")
    assert series(run, "val/error")[0] == series(whole, "val/error")[20]
    assert_same_run(train(tmp_path / "straight", *words), train(run, *words))
    assert "another log_dir" in refused(run, f"pretrained={whole}")


def test_loadmodel_continues_another_run_and_then_the_run_outranks_it(whole, run):
    words = (f"loadmodel={whole / 'models' / 'epoch-1.pth'}",)
    train(run, *words, "stop_after_steps=12")
    train(run, *words)
    assert "latest.pth, after step 12" in (run / "worklog.txt").read_text()
    assert_identical(checkpoint(run)["state_dict"], checkpoint(whole)["state_dict"])


def test_loadmodel_rolls_back_to_an_epoch_and_keeps_the_old_end(whole):
    old_end = checkpoint(whole)
    train(whole, "loadmodel=2", "stop_after_steps=12")
    assert checkpoint(whole)["iters"] == 12 and rows(whole)[-1]["step"] == 12
    assert_identical(checkpoint(whole, "replaced-latest.pth"), old_end)
    steps = [row["step"] for row in rows(train(whole, "loadmodel=2"))]
    assert steps == sorted(set(steps))
    assert_identical(checkpoint(whole)["state_dict"], old_end["state_dict"])


def test_loadmodel_of_bare_weights_acts_as_pretrained(whole, run, tmp_path):
    torch.save(checkpoint(whole)["state_dict"], tmp_path / "bare.pth")
    train(run, f"loadmodel={tmp_path / 'bare.pth'}")
    assert series(run, "val/error")[0] == series(whole, "val/error")[20]


def test_loadmodel_of_a_finished_run_says_what_to_do(whole, run):
    assert "raise n_total_epoch" in refused(run, f"loadmodel={whole}")


def test_the_litter_of_a_kill_does_no_harm(whole, run):
    train(run, "stop_after_steps=8")
    (run / "models" / ".latest.pth.tmp").write_bytes(b"half a file")
    with (run / "metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 10, "train/lr": 1}\n{"step": 12, "train/lo\0\0')
    assert_same_run(whole, train(run))
    assert models(run) == models(whole)


def test_another_models_run_folder_is_refused(whole):
    torch.save({**checkpoint(whole), "model": "Other"}, whole / "models" / "latest.pth")
    assert "belongs to a Other run" in refused(whole, "n_total_epoch=5")


def test_a_checkpoint_from_the_future_is_refused(whole):
    torch.save({**checkpoint(whole), "format_version": 99}, whole / "models" / "latest.pth")
    assert "format 99" in refused(whole)


def test_frozen_modules_keep_weights_and_statistics(whole, run):
    start = checkpoint(whole)["state_dict"]
    end = checkpoint(train(run, f"pretrained={whole}/models/latest.pth", "freeze=body"))
    moved = {name for name, value in end["state_dict"].items() if not value.equal(start[name])}
    assert moved == {"head.1.weight", "head.1.bias"}


@pytest.mark.parametrize("precision", ["false", "fp16"])
def test_a_nan_step_changes_neither_weights_nor_moments_nor_statistics(run, precision):
    words = ("nan_steps=[13]", f"mixed_precision={precision}")
    before, after = (checkpoint(train(run, *words, f"stop_after_steps={n}")) for n in (12, 13))
    assert_identical(before["state_dict"], after["state_dict"])
    assert_identical(before["optim_state_dict"]["state"], after["optim_state_dict"]["state"])
    later = checkpoint(train(run, *words))["state_dict"]
    assert not later["head.1.bias"].equal(after["state_dict"]["head.1.bias"])


def test_a_run_of_nothing_but_nan_gives_up(run):
    words = (f"nan_steps={list(range(200))}", "minibatch_per_epoch=50")
    assert "no finite gradient in 100 steps" in refusal(TOY, f"log_dir={run}", *words)


def test_a_total_batch_that_does_not_divide_names_values_that_do(run):
    message = refused(run, "total_batch_size=6")
    assert "total_batch_size=4 or 8, or batch_size=1 or 2 or 3 or 6" in message


def test_profile_steps_writes_a_trace_of_that_many_steps_and_changes_nothing(whole, run):
    trace = json.loads((train(run, "profile_steps=2") / "trace.json").read_text())
    assert sum(event.get("name") == "aten::_fused_adam_" for event in trace["traceEvents"]) == 2
    assert_same_run(whole, run)


def test_the_log_level_is_a_name_and_never_code(run, capsys):
    assert "log_level must be" in refused(run, "log_level=print('run')")
    train(run, "log_level=logging.WARNING")
    assert "b/s" not in capsys.readouterr().out
