"""Tables as people save them give the same clients as clean ones."""

import gzip

import numpy as np
import pandas as pd
import pytest
from support.own_data import contents

from flwr_robust import DataError
from flwr_robust.offline.readers.clients import read_clients
from flwr_robust.offline.readers.options import ReadOptions


def frame(seed, labels=("bénin", "malin"), rows=12):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "mass": rng.normal(50, 10, rows).round(2),
            "label": np.resize(labels, rows),
            "town": np.resize(["Orléans", "Orléans", "Lyon", ""], rows),
        }
    )


def text(table, **options):
    return table.to_csv(index=False, **options)


def workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["an export"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Data", index=False, startrow=2)


SAVED_AS = {
    "workbook.xlsx": workbook,
    "packed.csv.gz": lambda t, path: path.write_bytes(gzip.compress(text(t).encode())),
    "records.jsonl": lambda t, path: t.to_json(path, orient="records", lines=True),
    "tabs.txt": lambda t, path: path.write_text(text(t, sep="\t"), "utf-8"),
    "row-names.csv": lambda t, path: t.to_csv(path, index_label=False),
    "short-rows.csv": lambda t, path: path.write_text(text(t).replace(",\n", "\n"), "utf-8"),
    "footer.csv": lambda t, path: path.write_text(text(t) + "\n(12 rows affected)\n", "utf-8"),
    "fenced.csv": lambda t, path: path.write_text(f"```csv\n{text(t)}```\n", "utf-8"),
    "joined.csv": lambda t, path: path.write_text(text(t[:5]) + text(t[5:]), "utf-8"),
    "uci.data": lambda t, path: path.write_text(text(t), "utf-8"),
    "spaces.dat": lambda t, path: path.write_text(text(t, sep=" ").replace(" ", "   "), "utf-8"),
    "array.json": lambda t, path: t.to_json(path, orient="records", indent=2),
    "lines.json": lambda t, path: path.write_text(
        t.to_json(orient="records", lines=True), newline="\r"
    ),
}


@pytest.fixture
def folder(tmp_path):
    for seed in range(4):
        frame(seed).to_csv(tmp_path / f"site-{seed}.csv", index=False)
    return tmp_path


def read(path, **options):
    return read_clients(str(path), ReadOptions(**options))


@pytest.mark.parametrize("name", SAVED_AS)
def test_one_client_may_save_its_table_in_another_way(name, folder):
    SAVED_AS[name](frame(0), folder / name)
    clients = read(folder)
    assert not clients.unfit
    odd, clean = clients.data[name.partition(".")[0]], clients.data["site-0"]
    assert odd.x.tolist() == clean.x.tolist()
    assert odd.labels.tolist() == clean.labels.tolist()


def write_sites(folder, write, name="site-{}.csv"):
    (folder := folder / "other").mkdir()
    for seed in range(4):
        write(frame(seed), folder / name.format(seed))
    return folder


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_until_it_is_named(encoding, folder):
    clean = contents(read(folder))
    other = write_sites(folder, lambda t, path: path.write_text(text(t), encoding))
    with pytest.raises(DataError, match=r"not utf-8 text.*--encoding"):
        read(other)
    assert contents(read(other, encoding=encoding)) == clean


@pytest.mark.parametrize("name", ["site-{}.export", "site-{}", "site.{}", "site-{}.dump.gz"])
def test_delimited_files_may_have_any_ending(name, folder):
    clean = contents(read(folder))
    other = write_sites(folder, lambda t, path: t.to_csv(path, index=False), name)
    (other / "README.md").write_text("Four sites, with a label for each row.\n")
    assert [*contents(read(other)).values()] == [*clean.values()]
    assert len(read(other / name.format(0)).data["the data"].x) == 12


def test_backups_and_descriptions_are_no_clients(folder):
    for path in [*folder.iterdir()]:
        path.with_suffix(".csv.bak").write_bytes(path.read_bytes())
    (folder / "about.json").write_text('{\n  "label": "the diagnosis"\n}')
    clients = read(folder)
    assert ([*clients.data], clients.unfit) == ([f"site-{seed}" for seed in range(4)], {})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("site-{}.data", {}),
        ("site-{}.csv", {"sep": ";", "decimal": ","}),
        ("site-{}.txt", {"sep": "\t"}),
        ("site-{}.xlsx", {}),
    ],
)
def test_without_a_header_columns_go_by_number(name, options, folder):
    def write(table, path):
        save = table.to_excel if path.suffix == ".xlsx" else table.to_csv
        save(path, index=False, header=False, **options)

    clean, other = contents(read(folder)), write_sites(folder, write, name)
    assert contents(read(other, no_header=True, label_column="2")) == clean
    with pytest.raises(DataError, match="pass --no-header"):
        read(other)
    with pytest.raises(DataError, match="numbered 1 to 3; give one as --label-column"):
        read(other, no_header=True)


def test_without_a_header_a_further_column_would_shift_the_others(tmp_path):
    for seed in range(4):
        frame(seed).to_csv(tmp_path / f"{seed}.csv", index=seed == 3, header=False)
    unfit = read(tmp_path, no_header=True, label_column="2").unfit
    assert [*unfit] == ["3"]
    assert "4 columns and no header, but most have 3" in unfit["3"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("columns.json", frame(0).to_json(), 'orient="records"'),
        ("indented.json", frame(0).to_json(orient="split", indent=2), 'orient="records"'),
        ("values.json", frame(0).to_json(orient="values"), "record 1 is not a JSON object"),
        ("cut.json", frame(0).to_json(orient="records")[:-9], "not well-formed JSON"),
        ("empty.json", "[]", "no list of records"),
        ("old.xls", "\0\1", "save it as .npz, .csv"),
    ],
    ids=lambda value: value[:13],
)
def test_a_file_that_holds_no_rows_is_refused_with_the_remedy(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=cause):
        read(tmp_path / name)


@pytest.mark.parametrize("labels", [("250.0", "250.1"), ("01", "001", "1")])
def test_class_codes_stay_apart(labels, tmp_path):
    for seed in range(3):
        frame(seed, labels).to_csv(tmp_path / f"{seed}.csv", index=False)
    assert set(read(tmp_path, task="classification").data["0"].labels) == set(labels)


def test_fractions_that_recur_are_never_taken_for_classes(tmp_path):
    for seed in range(3):
        frame(seed, ("1", "1.5", "2")).to_csv(tmp_path / f"{seed}.csv", index=False)
    with pytest.raises(DataError, match="--task regression or --task classification"):
        read(tmp_path)


def test_measurements_are_no_class_codes(tmp_path):
    frame(0, np.linspace(0.01, 3.3, 40), rows=40).to_csv(tmp_path / "all.csv", index=False)
    assert read(tmp_path / "all.csv").task == "regression"


def test_headers_fences_and_spellings_make_no_client(tmp_path):
    sites = ["Leeds", "York", "leeds ", "Hull"]
    parts = [text(frame(seed).assign(site=site)) for seed, site in enumerate(sites)]
    (tmp_path / "all.csv").write_text(f"```\n{''.join(parts)}```\n", "utf-8")
    clients = read(tmp_path / "all.csv", client_column="site")
    sizes = {name.casefold(): len(data.x) for name, data in clients.data.items()}
    assert (sizes, clients.unfit) == ({"leeds": 24, "york": 12, "hull": 12}, {})


def test_a_missing_label_among_numbers_is_left_out_with_its_line(tmp_path):
    for seed in range(4):
        table = frame(seed, ("0", "1"))
        table.loc[3, "label"] = "1" if seed else "NA"
        table.to_csv(tmp_path / f"{seed}.csv", index=False)
    clients = read(tmp_path)
    assert len(clients.data["0"].x) == 11
    assert any("left out: 0.csv, line 5" in note for note in clients.notes)


def test_an_extreme_cell_is_named(folder):
    table = frame(0)
    table.loc[6, "mass"] = 9e12
    table.to_csv(folder / "typo.csv", index=False)
    assert "typo.csv, line 8, column 'mass'" in read(folder).unfit["typo"]


def test_a_packed_file_that_is_cut_short_is_only_its_clients_fault(folder):
    (folder / "cut.csv.gz").write_bytes(gzip.compress(text(frame(0)).encode())[:-20])
    clients = read(folder)
    assert "cut short" in clients.unfit["cut"]
    assert len(clients.data) == 4


def write_dated(folder, spell, *, start=lambda seed: "2021-01-03"):
    """Site 0 spells its dates in its own way."""
    for seed in range(4):
        seen = pd.date_range(start(seed), periods=12, freq="17D")
        table = frame(seed).assign(seen=seen if seed else spell(seen))
        table.to_csv(folder / f"site-{seed}.csv", index=False)
    return read(folder)


DATES = {
    "day first": lambda seen: seen.strftime("%d/%m/%Y"),
    "month first": lambda seen: seen.strftime("%m/%d/%y"),
    "serial": lambda seen: (seen - pd.Timestamp("1899-12-30")).days,
    "partly serial": lambda seen: ["44199", *seen[1:].strftime("%d %b %Y")],
}


@pytest.mark.parametrize("form", DATES)
def test_one_client_may_write_its_dates_in_another_way(form, tmp_path):
    clients = write_dated(tmp_path, DATES[form])
    assert not clients.notes
    assert clients.cells["site-0"]["seen"][0] == np.datetime64("2021-01-03")
    assert clients.cells["site-0"]["seen"].tolist() == clients.cells["site-1"]["seen"].tolist()


def test_a_note_names_ambiguous_dates(tmp_path):
    clients = write_dated(tmp_path, lambda seen: seen.strftime("01/%m/%Y"))
    assert clients.cells["site-0"]["seen"][0] == np.datetime64("2021-01-01")
    assert "01/02/2021 could have the day or the month" in clients.notes[0]


def test_dates_that_cannot_be_read_are_gaps_and_a_note_says_why(tmp_path):
    clients = write_dated(tmp_path, lambda seen: seen.strftime("%Y%m%d"))
    assert not clients.unfit
    assert np.isnat(clients.cells["site-0"]["seen"]).all()
    assert "such as 20210103 in site-0.csv, line 2" in clients.notes[0]


def test_dates_that_tell_clients_apart_are_left_out(tmp_path):
    clients = write_dated(tmp_path, DATES["serial"], start=lambda seed: f"202{seed}-01-03")
    assert clients.notes == [
        "Columns left out, as the clients' dates are of different periods: seen."
    ]


def test_a_byte_order_mark_is_no_part_of_a_name_in_any_encoding(tmp_path):
    (tmp_path / "all.csv").write_text("mass,label\n1,a\n2,b\n", "utf-8-sig")
    assert read(tmp_path / "all.csv", encoding="cp1252").columns == ["mass"]


def test_a_utf8_file_among_those_of_another_encoding_is_named(folder):
    other = write_sites(folder, lambda t, path: path.write_text(text(t), "cp1252"))
    (other / "site-2.csv").write_text(text(frame(2)), "utf-8")
    with pytest.raises(DataError, match=r"site-2 has 'OrlÃ©ans'.*all the files in one encoding"):
        read(other, encoding="cp1252")
