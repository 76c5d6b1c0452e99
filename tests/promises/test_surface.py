"""Public names are for ever: a line of `surface.txt` is never changed or removed."""

import click
import pytest
from promises.surface import of_command, of_signature, promised, surface


def test_everything_that_was_promised_is_still_there():
    assert len(promised()) > 400
    assert sorted(promised() - surface()) == []


@pytest.mark.parametrize(
    ("later", "keeps_the_promise"),
    [
        (lambda a, b=1, new=None, *, c=2, newer=None: None, True),
        (lambda a, b=1: None, False),
        (lambda a, renamed=1, *, c=2: None, False),
        (lambda a, new=None, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=3, *, c=2: None, False),
        (lambda a, b=1, *, c=2, needed: None, False),
    ],
)
def test_only_an_optional_parameter_may_be_added_to_a_function(later, keeps_the_promise):
    assert (set(of_signature("f", lambda a, b=1, *, c=2: None)) <= set(of_signature("f", later))) == keeps_the_promise


@pytest.mark.parametrize(
    ("later", "keeps_the_promise"),
    [
        ([click.Option(["--port", "-p"], default=1), click.Option(["--new"])], True),
        ([], False),
        ([click.Option(["--port"], default=2)], False),
        ([click.Option(["--port"], is_flag=True)], False),
        ([click.Option(["--port"], default=1), click.Argument(["file"])], False),
    ],
)
def test_only_an_optional_flag_may_be_added_to_a_command(later, keeps_the_promise):
    before, after = (click.Command("c", params=each) for each in ([click.Option(["--port"], default=1)], later))
    assert (set(of_command("c", before)) <= set(of_command("c", after))) == keeps_the_promise
