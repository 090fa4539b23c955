"""What Jupyter shows."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import stridewise as sw

NAME = '<img src="x">&'


def cells(html):
    return [
        [cell.text for cell in row.iter("td")] for row in ElementTree.fromstring(html).find("table/tbody")
    ]


def test_a_tensor_shows_its_corners(device):
    html = sw.arange(2 * 20 * 30, device=device).reshape(2, 20, 30).flip(0).mT._repr_html_()
    assert "strides (-600, 1, 30)" in html
    rows = cells(html)
    assert (rows[0][:2], rows[5][0], rows[-1][-7:-4]) == (["600", "630"], "⋮", ["749", "⋯", "1079"])


@pytest.mark.parametrize(
    ("value", "text"), [(True, "True"), (1 + 2j, "1+2j"), ([np.nan], "nan"), ([[0.0]], "0")]
)
def test_odd_tensors(value, text):
    assert cells(sw.asarray(value)._repr_html_()) == [[text]]
    assert "(0, 3)" in sw.ones((0, 3))._repr_html_()


def test_names_are_escaped_everywhere():
    def function(x):
        return x * 2 if x < 1 else x

    function.__name__ = NAME
    op, x = sw.elementwise(function), sw.ones(3)
    with sw.profile() as profile:
        op(x)
    sw.lab.variant("exp", name=NAME)(lambda out, x: None)
    for shown in (profile, sw.explain(op, x), sw.lab.variants("exp"), sw.lab.check(op, np.negative, "n")):
        assert "&lt;img" in shown._repr_html_()
        assert "<img" not in shown._repr_html_()
    assert "x &lt; 1" in sw.lab.inspect(op, x)._repr_html_()
    assert "100%" in profile._repr_html_()


def test_layout_gives_an_element_one_colour_in_the_view_and_in_storage():
    drawing = sw.lab.layout(sw.arange(24).reshape(4, 6)[::-2, 1::2].T)
    ElementTree.fromstring(drawing._repr_svg_())
    boxes = [
        (int(at), fill) for fill, at in re.findall(r'fill="(#\w+)"/><text[^>]*>(\d+)<', drawing._repr_svg_())
    ]
    assert [at for at, _ in boxes[:6]] == [19, 7, 21, 9, 23, 11]
    assert {box for box in boxes[6:] if box[1] != "#f1f1f1"} == set(boxes[:6])
    assert len(boxes) == 6 + 24


@pytest.mark.parametrize("shape", [(), (0, 3), (2000, 3000), (3, 4, 5, 6)])
def test_layout_stays_small(shape):
    assert len(ElementTree.fromstring(sw.lab.layout(sw.empty(shape).T)._repr_svg_())) < 1300
