"""From the same weights and batches, the trainer and Keras end with the same model and history."""

import pytest

from tests.models.cases import all_cases
from tests.support.parity import assert_parity

CASES = all_cases()

# Keras only warns when it can't load an optimizer's state or build a model.
# Its warning of a lost mask is about the model, not about our file.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*destroy the mask")


@pytest.mark.parametrize("name", CASES)
def test_the_same_steps_end_with_the_same_model(space, random, name):
    assert_parity(space, CASES[name](random))
