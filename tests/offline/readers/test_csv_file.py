import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import ReadOptions
from flwr_robust.offline.readers.table_files import read_csv

SAVED_AS = {
    "clean": "mass,city,label\n1234.5,Orléans,a\n-0.25,St John's,b\n",
    "german": "mass;city;Label\r\n1.234,5;Orléans;a\r\n-0,25;St John's;b\r\n",
    "french": "mass;city;LABEL\n1\u00a0234,5;Orle\u0301ans;a\n\u22120,25;St John\u2019s;b",
    "byte-order mark": "\ufeffmass,city,label\n1234.5,Orléans,a\n-0.25,St John's,b\n",
    "title": "The 5\" label; all, of it\n,,\nmass,city,label\n1234.5,Orléans,a\n-.25,St John's,b",
    "sep line": "sep=;\nmass;city;label\n1234.5;Orléans;a\n-0.25;St John's;b\n",
    "blank rows": "mass,city,label\n\n1234.5,Orléans,a\n,,\n  \n-0.25,St John's,b\n\n\n",
    "tabs, old Mac": "mass\tcity\tlabel\r1234.5\tOrléans\ta\r-2.5e-1\tSt John's\tb\r",
    "quotes, spaces": 'mass , "city",label\n"1,234.5", "Orléans", a \n-0.25,St  John\'s,b\n',
    "quoted commas": 'mass,city,label\n"1234,5",Orléans,a\n"-0,25",St John\'s,b\n',
    "accountant": 'mass,city,label\n"$1,234.50",Orléans,a\n($0.25),St John\'s,b\nTotal,,2\n',
    "percent": "mass,city,label\n123450%,Orléans,a\n-25 %,St John's,b\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_csv(path, ReadOptions(**options), [])

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(form, read):
    table = read(SAVED_AS[form])
    assert list(table.index) == ["mass", "city", "label"]
    assert table.numbers[:, 0].tolist() == [1234.5, -0.25]
    assert table.words[1].tolist() == ["Orléans", "St John's"]
    assert table.labels.tolist() == ["a", "b"]


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), (" ", ",")]),
)
def test_numbers_survive_any_locale(tmp_path_factory, thousandths, marks):
    numbers = [0.5, *(each / 1000 for each in thousandths)]
    locale = str.maketrans(dict(zip(",.", marks, strict=True)))
    path = tmp_path_factory.mktemp("locale") / "table.csv"
    path.write_text("x;label\n" + "".join(f"{n:,.3f};a\n".translate(locale) for n in numbers))
    assert read_csv(path, ReadOptions(), []).numbers[:, 0].tolist() == numbers


@pytest.mark.parametrize(("decimal", "value"), [("comma", 1.234), ("point", 1234)])
def test_an_ambiguous_number_is_named_and_an_option_settles_it(decimal, value, read):
    text = "x;label\n7;a\n1,234;b\n"
    with pytest.raises(DataError, match=r"1,234 is ambiguous.*--decimal"):
        read(text)
    assert read(text, decimal=decimal).numbers[1, 0] == value


def test_three_decimals_between_commas_are_not_ambiguous(read):
    assert read("x,label\n1.234,a\n").numbers[0, 0] == 1.234


def test_a_row_may_omit_its_empty_last_cells(read):
    assert math.isnan(read("label,x,y\na,1\nb,2,3\n").numbers[0, 2])


def test_other_encodings_take_an_option(read):
    content = "mass,city,label\n1,Łódź,a\n".encode("cp1250")
    assert read(content, encoding="cp1250").words[1][0] == "Łódź"


def test_without_a_header_every_line_is_a_record_and_keeps_its_number(read):
    table = read("  1   2  3\n\n 2.5  1  3 \n3 2 1", no_header=True, label_column="3")
    assert table.numbers.tolist() == [[1, 2, 3], [2.5, 1, 3], [3, 2, 1]]
    assert str(table.origins) == "table.csv, line 1, 3, 4"
    with pytest.raises(DataError, match="line 1 has more cells"):
        read("1,2,3\n1,2\n3,4\n", no_header=True, label_column="2")


def test_a_record_is_not_taken_for_a_header_of_numbers(read):
    with pytest.raises(DataError, match=r"line 2 looks like a record.*--no-header"):
        read("5.1,0,1\n4.9,3,0\n", label_column="3")
    assert read("0,1,2\n4.9,3,a\n", label_column="2").labels.tolist() == ["a"]


def test_a_last_line_that_is_cut_short_is_left_out(tmp_path):
    (tmp_path / "cut.csv").write_text("label,x,y\na,1,2\nb,1")
    notes = []
    assert read_csv(tmp_path / "cut.csv", ReadOptions(), notes).labels.tolist() == ["a"]
    assert notes == ["line 3 is left out, as the file seems cut short there"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ("x;class\n1;a\n", "no column is named 'label' among x, class.*--label-column"),
        ("title\nx,label\n1,a\n1,5,a\n", "line 4"),
        ("x,X,label\n1,2,a\n", "two columns are named 'x'"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(text, cause, read):
    with pytest.raises(DataError, match=cause):
        len(read(text).labels)
