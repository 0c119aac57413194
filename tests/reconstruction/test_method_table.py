"""The table of methods agrees with the values of the setting `method`."""

import pkgutil
from typing import get_args

import pytest

from tomo_scmd.recipe.solver_settings import MethodName
from tomo_scmd.reconstruction import methods
from tomo_scmd.reconstruction.method import Method


@pytest.mark.parametrize("name", get_args(MethodName))
def test_every_method_name_has_a_method(name):
    assert isinstance(methods.METHODS[name], Method)


def test_every_method_module_is_registered():
    module_names = {module.name for module in pkgutil.iter_modules(methods.__path__)}
    assert module_names == set(methods.METHODS)
