"""Graphs to look at, and ways to read a drawing."""

import re
from xml.etree import ElementTree

import numpy as np

import dataflow as df
from tests.graphs import N, building, traced

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = '</text></pre></script><b id="bold">&amp; \' \\N "]; {0} $x$ \x07'


def smooth(a, steps):
    for _ in range(steps):
        a[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3


def sweep(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] += a[i - 1, j]


def row_sums(a, y):
    for i, j in df.map[0 : a.shape[0], 0 : a.shape[1]]:
        y[i] += a[i, j]


def with_markup():
    """Its name, a source line, a message and an array's name all look like markup."""

    def function(table):
        for i in range(len(table[MARKUP])):
            if table[MARKUP][i] < 0:
                raise ValueError('</text></pre></script><b id="bold">&amp; \x07')

    function.__name__ = function.__qualname__ = MARKUP
    return traced(function, {MARKUP: np.ones(3)})


def chain(length):
    """One state, with three nodes for each link."""
    builder, last = building(a=N)
    for _ in range(length):
        made = builder.temporary("t", df.float64[N])
        with builder.map(i=N) as i:
            builder.write(made[i], last[i] + 1)
        last = made
    return builder.graph()


def picture(graph):
    return ElementTree.fromstring(graph._repr_mimebundle_()["image/svg+xml"])


def texts(element):
    return ["".join(text.itertext()) for text in element.iter(f"{SVG}text")]


def having(element, *classes):
    return [x for x in element.iter() if set(classes) <= set(x.get("class", "").split())]


def placed(element, x=0.0, y=0.0):
    """Each line of text, with its left, top, right and bottom on the page."""
    if moved := re.fullmatch(r"translate\((\S+) (\S+)\)", element.get("transform", "")):
        x, y = x + float(moved[1]), y + float(moved[2])
    if element.tag == f"{SVG}text":
        text, baseline = "".join(element.itertext()), y + float(element.get("y"))
        yield text, (x, baseline - 10, x + 7.22 * len(text), baseline + 3)
    for child in element:
        yield from placed(child, x, y)
