import csv
import io

from tx.pictures import tables

ROWS = [["name", "n"], ["=1+1", "-1.5"], ["a_b 5% | <i>\n$x$", "@中文"], ["[\\end{x}", "-A1"]]


def test_no_csv_cell_is_a_formula_and_numbers_stay_numbers():
    rows = list(csv.reader(io.StringIO(tables.comma_separated(ROWS))))
    assert rows[1:] == [["'=1+1", "-1.5"], ["a_b 5% | <i> $x$", "'@中文"], ["[\\end{x}", "'-A1"]]


def test_latex_and_markdown_keep_text_as_text():
    assert [tables.latex_text(row[0]) for row in ROWS[2:]] == [
        r"a\_b 5\% \textbar{} \textless{}i\textgreater{} \$x\$",
        r"{[}\textbackslash{}end\{x\}",
    ]
    assert tables.markdown(ROWS).splitlines()[3] == r"| a\_b 5% \| &lt;i> \$x\$ | @中文 |"


def test_columns_line_up_after_wide_characters():
    assert tables.text([["中文", "a"], ["abc", "b"]]) == "中文  a\nabc   b"


def test_marks_take_no_place():
    assert tables.text([["ที่", "a"], ["abc", "b"]]) == "ที่    a\nabc  b"


def test_no_cell_is_read_as_a_number_or_a_terminals_code():
    rows = [["007", "1e-4"], ["1.50", "2e-05"], ["nan", "1,000"], ["\x1b[2J\x9b", "\x01"]]
    assert tables.text(rows) == "007   1e-4\n1.50  2e-05\nnan   1,000\n[2J"
