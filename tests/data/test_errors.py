import pickle

import pytest

from unbraid.data.errors import Argument, InputError, InputWarning, naming, warn


def test_an_error_keeps_its_arguments_apart_from_its_text():
    advice = naming("Give {id=}, {id=False}, {label=} or a larger {alpha}.", id="n")
    error = pickle.loads(pickle.dumps(InputError("'{id=}' is odd.", "", advice)))
    assert str(error) == "'{id=}' is odd. Give id='n', id=False, label= or a larger alpha."
    assert error.worded(lambda a: a.name.upper()) == "'{id=}' is odd. Give ID, ID, LABEL or a larger ALPHA."
    assert InputError("plain").args == ("plain",)


def test_a_warning_points_at_the_users_line():
    with pytest.warns(InputWarning, match="^size=3 is small") as caught:
        warn(Argument("size", 3), "is small.")
    assert caught[0].filename == __file__
