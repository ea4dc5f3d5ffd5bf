"""What a run leaves for its operator, and what it tells its nodes."""

import errno
import re
from collections import Counter

import pytest
from filelock import FileLock
from support.nodes import Nodes, rows, tables

from flwr_robust import DataError, RobustFedAvg, SettingsError, Verdict, report
from flwr_robust.history import History
from flwr_robust.server.state import Checkpoint


def events(folder, name):
    return [(entry.round, entry.event) for entry in History(folder) if entry.name == name]


def test_the_shortest_adoption_leaves_a_report_and_says_where(
    api, tmp_path, monkeypatch, caplog, run
):
    monkeypatch.setenv("FLWR_ROBUST_HOME", str(tmp_path))
    nodes = api.nodes()
    nodes.train(api.Screened(api.flower.FedAvg()))
    [folder] = (tmp_path / "runs").iterdir()
    assert nodes.untrusted(Verdict.load(folder / "verdict.json")) == {0, 1}
    assert "site-1" in (folder / "report.html").read_text("utf-8")
    assert str(folder / "report.html") in caplog.text
    assert run("report", "--client", "site-1") == (0, f"Saved {folder / 'notice-site-1.html'}\n")


def test_only_a_folder_that_was_asked_for_can_end_the_run(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FLWR_ROBUST_HOME", str(tmp_path / "file"))
    assert RobustFedAvg().screen(Nodes(rows())).counts()["removed"] == 2
    assert "The verdict is not saved" in caplog.text
    with pytest.raises(OSError, match="cannot write"):
        RobustFedAvg(out=tmp_path / "file")
    with pytest.raises(SettingsError, match="drop `out`"):
        RobustFedAvg(out=tmp_path, checkpoint=tmp_path)


def test_out_false_saves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_ROBUST_HOME", str(tmp_path))
    RobustFedAvg(out=False).screen(Nodes(rows()))
    assert not [*tmp_path.iterdir()]


def test_a_readmitted_site_leaves_a_trace_and_is_told_each_time(api, tmp_path, caplog):
    nodes = api.nodes()

    def repair(server_round):
        if server_round == 1:
            nodes.data[0] = rows(poisoned=())[0]

    nodes.train(api.RobustFedAvg(out=tmp_path, rescreen_every=2), 3, repair)
    assert events(tmp_path, "site-0") == [(1, "removed"), (3, "readmitted")]
    assert events(tmp_path, "site-1") == [(1, "removed"), (3, "removed")]
    assert events(tmp_path, "site-2") == [(1, "screened"), (3, "screened")]
    removal = next(entry for entry in History(tmp_path) if entry.name == "site-0")
    assert removal.score > removal.threshold
    assert "resemble class" in removal.reason
    told = re.findall(r"outcome for site-([012]): This node (\w+)", caplog.text)
    assert sorted(told) == [("0", "does"), ("0", "trains"), ("1", "does"), ("2", "trains")]


def test_only_nodes_that_do_not_train_cost_a_message(api, caplog):
    told, untold = api.nodes(), api.nodes()
    untold.train(api.RobustFedAvg(notify=False))
    assert "outcome for" not in caplog.text
    told.train(api.RobustFedAvg())
    assert caplog.text.count("outcome for") == 12
    asked = len(untold.received["get_properties"])
    assert sorted(told.received["get_properties"][asked:]) == [0, 1]


@pytest.mark.parametrize(("losses", "told"), [(1, 1), (3, 0)])
def test_a_lost_notice_is_sent_again_but_not_for_ever(losses, told, caplog):
    class Lossy(Nodes):
        def push_messages(self, messages):
            def is_lost(message):
                partition = self.node_ids.index(message.metadata.dst_node_id)
                is_notice = any("This node" in str(r) for r in message.content.values())
                lost[partition] += is_notice
                return is_notice and partition in (0, 2) and lost[partition] <= losses

            return super().push_messages([m for m in messages if not is_lost(m)])

    lost = Counter()
    Lossy(rows()).train(RobustFedAvg(), 5)
    assert caplog.text.count("outcome for site-0") == told
    assert caplog.text.count("outcome for site-2") == caplog.text.count("outcome for site-3") == 1


def test_overrides_and_cleaning_are_entered(tmp_path):
    data = rows()
    data[0][1][30:] = rows(poisoned=())[0][1][30:]
    nodes = Nodes(data, clean=True)
    RobustFedAvg(checkpoint=tmp_path, seed=0).screen(nodes)
    before = (tmp_path / "history.jsonl").read_bytes()
    RobustFedAvg(checkpoint=tmp_path, trust=[nodes.node_ids[1]], exclude=["site-2"])
    assert events(tmp_path, "site-0") == [(1, "cleaned")]
    assert events(tmp_path, "site-1") == [(1, "removed"), (None, "overruled")]
    assert events(tmp_path, "site-2") == [(1, "screened"), (None, "excluded")]
    assert (tmp_path / "history.jsonl").read_bytes().startswith(before)


def test_a_crash_loses_no_entry(tmp_path, monkeypatch):
    def crash(self, name, state):
        if state.clients:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", crash)
        with pytest.raises(KeyboardInterrupt):
            RobustFedAvg(checkpoint=tmp_path).screen(Nodes(rows()))
    with (tmp_path / "history.jsonl").open("a") as file:
        file.write('{"version":1,"ti')
    RobustFedAvg(checkpoint=tmp_path).screen(Nodes(rows()))
    assert len([*(history := History(tmp_path))]) == 2 * 12
    assert history.damaged == 1
    assert "has 1 line that cannot be read" in (tmp_path / "report.html").read_text("utf-8")


def test_a_verdict_that_is_only_reported_says_so_and_is_told_to_nobody(tmp_path, caplog):
    RobustFedAvg(out=tmp_path, report_only=True).screen(Nodes(rows()))
    assert {entry.enforced for entry in History(tmp_path)} == {False}
    assert "outcome for" not in caplog.text
    assert not Verdict.load(tmp_path / "verdict.json").enforced
    reused = RobustFedAvg(verdict=tmp_path / "verdict.json").verdict
    assert (reused.enforced, reused.warnings) == (True, ())


def test_the_log_says_when_the_majority_was_narrow(caplog):
    nodes = Nodes(tables(12, poisoned=range(8)))
    assert nodes.untrusted(RobustFedAvg(out=False).screen(nodes)) == {8, 9, 10, 11}
    assert "4 clients against those of 8. Screening sided with the larger" in caplog.text


def test_a_label_from_an_undecodable_file_name_ends_no_run(tmp_path):
    data = [(x, [f"caf\udce9 {label}" for label in y]) for x, y in rows()]
    assert RobustFedAvg(out=tmp_path).screen(Nodes(data)).counts()["removed"] == 2
    assert "caf" in next(entry for entry in History(tmp_path) if entry.name == "site-0").reason


def test_a_history_of_a_later_version_is_refused(tmp_path):
    (tmp_path / "history.jsonl").write_text('{"version": 2}\n')
    with pytest.raises(DataError, match="upgrade flwr-robust"):
        [*History(tmp_path)]


def test_a_second_run_in_a_folder_keeps_the_first_verdict_and_readmits_nobody(tmp_path, caplog):
    first = RobustFedAvg(out=tmp_path).screen(Nodes(tables(poisoned=[0])))
    RobustFedAvg(out=tmp_path).screen(Nodes(tables()))
    [kept] = tmp_path.glob("verdict-*.json")
    assert (Verdict.load(kept), str(kept) in caplog.text) == (first, True)
    assert events(tmp_path, "site-0") == [(1, "removed"), (1, "screened")]


def test_a_folder_in_which_another_process_runs_is_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(SettingsError, match="another run is using"):
        RobustFedAvg(out=tmp_path)


def test_a_full_disk_does_not_end_a_run_that_only_reports(tmp_path, monkeypatch, caplog):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    _, metrics = Nodes(tables()).train(RobustFedAvg(checkpoint=tmp_path, report_only=True))
    assert metrics[2]["screening-trusted"] == 8
    assert "No space left" in caplog.text


def test_a_callback_gets_each_event_and_its_failure_ends_nothing(tmp_path, caplog):
    def alert(entry):
        entries.append(entry)
        raise ConnectionError

    for out in False, tmp_path:
        entries = []
        RobustFedAvg(out=out, on_event=alert).screen(Nodes(tables(poisoned=[3])))
        assert [entry.name for entry in entries if entry.event == "removed"] == ["site-3"]
    assert entries == [*History(tmp_path)]
    assert "exchange 2 (Survey): 8 of 8 nodes answered" in caplog.text


def test_a_round_that_draws_several_times_writes_one_report_of_them_all(tmp_path, monkeypatch):
    nodes = Nodes(tables(20, poisoned=range(12, 20)))
    nodes.offline = set(range(12, 20))
    strategy = RobustFedAvg(fraction_train=0.5, seed=0, expected_nodes=12, out=tmp_path)
    strategy.screen(nodes)
    nodes.offline, reported, page = set(), [], report.verdict_page
    monkeypatch.setattr(
        report, "verdict_page", lambda found, **more: reported.append(found) or page(found, **more)
    )
    nodes.train(strategy, rounds=1)
    assert len({entry.time for entry in History(tmp_path) if entry.event == "removed"}) > 1
    assert reported == [strategy.verdict]
