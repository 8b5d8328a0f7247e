from zoo.host.text import printable, shortened


def test_only_what_could_drive_a_terminal_is_escaped():
    assert printable("\x1b[2J\x9b\r\u202e\u2028\udce9") == r"\x1b[2J\x9b\r\u202e\u2028\udce9"
    for text in ("Screenshot 1.00\u202fPM.png", "猫\u3000犬", "\U0001f469\u200d\U0001f527"):
        assert printable(text) == text


def test_a_long_name_keeps_both_ends():
    assert [shortened("abcdefghij", length) for length in (10, 9, 8)] == ["abcdefghij", "abc...hij", "abc...ij"]
