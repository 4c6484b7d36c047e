"""The dashboard command, against a mock on loopback."""

import json

import pytest

from ood_icu.reporting.tracking.tracker import CHARTS


@pytest.mark.slow
def test_the_view_is_saved_with_a_panel_for_what_is_logged(command, server):
    done = command("-m", "ood_icu.dashboard", "logger.project=icu", **server.environment)
    assert (done.returncode, done.stderr.strip()) == (0, "")
    assert "/team/icu?nw=" in done.stdout
    (view,) = [body["variables"] for _, body in server.calls if "upsertView" in body["query"]]
    assert (view["entityName"], view["projectName"]) == ("team", "icu")
    sections = json.dumps(json.loads(view["spec"])["section"]["panelBankConfig"]["sections"])
    keys = ["ranking", "scenarios", "curve/val_auroc", *(f"charts/{name}" for name in CHARTS)]
    assert all(f'"{key}"' in sections for key in keys)


@pytest.mark.slow
def test_with_no_key_it_says_how_to_log_in_and_calls_nobody(command, server):
    done = command("-m", "ood_icu.dashboard", **server.keyless)
    assert done.returncode == 1
    assert "wandb login" in done.stderr
    assert server.calls == []


@pytest.mark.slow
def test_a_refusal_is_a_short_message(command, server):
    server.refuses = ["upsertView"]
    done = command("-m", "ood_icu.dashboard", **server.environment)
    assert done.returncode == 1
    assert "did not save the dashboard" in done.stderr
    assert "Traceback" not in done.stderr
