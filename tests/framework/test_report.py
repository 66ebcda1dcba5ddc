import csv
import io

from beliefkit.framework.report import Report

HOSTILE = ['=HYPERLINK("x")', "<script>", "a,b\nc", "\x1b[31mred", "-1+1"]
REPORT = Report(("label", "value"), [(label, -1.5) for label in HOSTILE])


def test_csv_keeps_numbers_and_disarms_formulas():
    rows = list(csv.reader(io.StringIO(REPORT.to_csv())))[1:]
    assert [label for label, _ in rows] == [f"'{HOSTILE[0]}", *HOSTILE[1:4], "'-1+1"]
    assert {value for _, value in rows} == {"-1.5"}


def test_html_and_text_show_labels_as_text():
    assert "<td>&lt;script&gt;</td>" in REPORT._repr_html_()
    assert r"\x1b[31mred" in str(REPORT)
    assert len(str(REPORT).splitlines()) == 1 + len(HOSTILE)


def test_a_long_report_has_a_short_repr():
    assert repr(Report(["n"], [[n] for n in range(1000)])).endswith("and 940 more rows")
