import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aioredisq.cli.json_stream import MAX_CHARACTERS, BadInput, JsonStream

DOCS = [{"name": "Zoë\u2028😀", "n": 10**30}, {"tags": ["a]", "b,"], "x": -1.5e-7}, 12345, None]
LINES = "".join(json.dumps(doc, ensure_ascii=False) + "\n" for doc in DOCS)
ARRAY = json.dumps(DOCS, ensure_ascii=False, indent=2)

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def split(data, step=2**20, split_array=True):
    """The documents, with their lines, and the error that ended them."""
    file, found = io.BytesIO(data), []
    stream = JsonStream(lambda _: file.read(max(step, 4 - file.tell())), split_array=split_array)
    try:
        for batch in stream:
            found += [(line, bytes(doc)) for line, doc in batch]
    except BadInput as error:
        return found, f"{error.line}: {error}"
    return found, None


@pytest.mark.parametrize("step", [1, 7, 2**20])
@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.rstrip().encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n").encode(),
        LINES.replace("\n", "\r").encode(),
        ("\n" + LINES.replace("\n", " \t\n\n  ")).encode(),
        LINES.replace("\n", "\n\ufeff").encode(),
        "\n".join(json.dumps(doc, indent=4) for doc in DOCS).encode(),
        ARRAY.encode(),
        ARRAY.replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(DOCS, separators=",:").encode(),
    ],
    ids=lambda data: f"{len(data)} bytes",
)
def test_files_as_people_save_them(data, step):
    found, error = split(data, step)
    assert ([json.loads(doc) for _, doc in found], error) == (DOCS, None)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(values, max_size=4), st.integers(1, 30), st.sampled_from([None, 1]), st.booleans())
def test_where_reads_end_makes_no_difference(docs, step, indent, is_array):
    texts = [json.dumps(it, indent=indent) for it in ([docs] if is_array else docs)]
    found, error = split("\n".join(texts).encode(), step, is_array)
    assert ([json.loads(doc) for _, doc in found], error) == (docs, None)


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf", b" \r\n\n", b"[]", b"[\n]\n"])
def test_nothing_to_push(data):
    assert split(data) == ([], None)


@pytest.mark.parametrize("step", [1, 2**20])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"{'a': 1}", "expecting property name enclosed in double quotes at \"'a': 1}\""),
        (b'{"a": 1} x', "expecting the end of the line at 'x'"),
        (b'{"a": 1},', "expecting the end of the line at ','"),
        (b"2027-01-02", "expecting the end of the line at '-01-02'"),
        (b'{"a": "cut', "invalid control character at the end of the line"),
        (b'{"a": 1', "expecting ',' delimiter at '{}' on line 4"),
        (b'{"a": NaN}', "JSON has no NaN"),
        (b'{"a": "caf\xe9"}', "the text is not UTF-8"),
    ],
)
def test_a_bad_line_is_named_and_no_part_of_it_is_taken(bad, message, step):
    found, error = split(b"{}\r\n\r\n" + bad + b"\r\n{}\r\n", step)
    assert found == [(1, b"{}")]
    assert error.startswith("3: ")
    assert error.endswith(message)


@pytest.mark.parametrize(
    ("data", "count", "message"),
    [
        (b"[1,\n2,\n34", 2, "3: invalid JSON: the input ends too soon"),
        (b"[1,\n]", 1, "2: invalid JSON: expecting value at ']'"),
        (b"[1\n2]", 0, "1: invalid JSON: expecting ',' or ']' at '2]' on line 2"),
        (b"[1, 2]\n[3]\n", 0, "2: more follows the array: if each array is one document, pass"),
        (b"[" * 200_000, 0, "1: the document is nested too deeply"),
    ],
    ids=["cut short", "last comma", "no comma", "lines of arrays", "deep"],
)
def test_bad_arrays(data, count, message):
    found, error = split(data, 4096)
    assert len(found) == count
    assert error.startswith(message)


@pytest.mark.parametrize("size", [2 * 2**20, MAX_CHARACTERS - 2**10])
def test_no_part_of_a_long_first_line_of_arrays_is_taken(size):
    line = json.dumps(["x" * 1020] * (size // 1024)).encode()
    found, error = split(line + b"\n[1]\n", 2**16)
    assert found == []
    assert error.startswith("2: more follows the array")


@pytest.mark.parametrize(("opening", "separator"), [(b"", b"\n"), (b"[", b",")])
def test_an_endless_input_yields_documents(opening, separator):
    chunks = iter([opening + b"    "])
    doc = b'"%s"' % (b"x" * 1000)
    stream = JsonStream(lambda _: next(chunks, (doc + separator) * 100), split_array=True)
    assert bytes(next(iter(stream))[0][1]) == doc


def test_an_endless_document_is_refused():
    chunks = iter([b'{"a": "'])
    stream = JsonStream(lambda _: next(chunks, b"x" * 65_536), split_array=True)
    with pytest.raises(BadInput, match=f"larger than {MAX_CHARACTERS >> 20} MiB"):
        list(stream)
