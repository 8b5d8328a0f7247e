from hypothesis import strategies as st


@st.composite
def mutations(draw, contents):
    """`contents` with a few short spans overwritten, removed or lengthened, or with its end cut off."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(contents)))
        new = draw(st.binary(max_size=4) | st.text('0123456789-.,:"[]{}=\n', max_size=4).map(str.encode))
        end = start + draw(st.sampled_from([len(new), len(new), len(new), 0, 1, 8, len(contents)]))
        contents = contents[:start] + new + contents[end:]
    return contents
