import estimand as es


def test_table_text_is_aligned():
    table = es.Table("T", ["a", "long"], {"x": [1.0, 22.123456], "count": [3, 4]}, ["note"])
    assert repr(table).splitlines() == [
        "T",
        "           x  count",
        "a          1      3",
        "long  22.123      4",
        "note",
    ]
    assert table["x"][1] == 22.123456


def test_table_html_escapes_all_text():
    page = es.Table("<i>", ["<i>"], {"<i>": ["<i>"]}, ["<i>"])._repr_html_()
    assert "<i>" not in page
    assert page.count("&lt;i&gt;") == 5
