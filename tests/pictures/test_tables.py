import csv
import io

from tx.pictures import tables

ROWS = [["name", "n"], ["=1+1", "-1.5"], ["a_b 5% | <i>\n$x$", "@中文"], ["[\\end{x}", "-A1"]]


def test_no_csv_cell_is_a_formula_and_numbers_stay_numbers():
    rows = list(csv.reader(io.StringIO(tables.comma_separated(ROWS))))
    assert rows[1:] == [["'=1+1", "-1.5"], ["a_b 5% | <i> $x$", "'@中文"], ["[\\end{x}", "'-A1"]]


def test_latex_and_markdown_keep_text_as_text():
    assert tables.latex(ROWS).splitlines()[5:7] == [
        r"a\_b 5\% \textbar{} \textless{}i\textgreater{} \$x\$ & @中文 \\",
        r"{[}\textbackslash{}end\{x\} & -A1 \\",
    ]
    assert tables.markdown(ROWS).splitlines()[3] == r"| a\_b 5% \| &lt;i> \$x\$ | @中文 |"


def test_columns_line_up_after_wide_characters():
    assert tables.text([["中文", "a"], ["abc", "b"]]) == "中文  a\nabc   b"
