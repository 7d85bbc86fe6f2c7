"""A trainer and its runner read each other's messages as they were sent."""

from dataclasses import fields

from hypothesis import given
from hypothesis import strategies as st

from seedsweep_core.catalogue import Recipe
from seedsweep_core.lane_settings import LaneSettings, TrainingRecipe
from seedsweep_jobs.trainer.messages import NewRun, NewRuns, Note, TrainingRequest, decode, encode


def test_a_trainer_gets_every_field_of_the_recipe():
    assert {each.name for each in fields(TrainingRecipe)} == set(Recipe.model_fields)


@given(st.text(), st.lists(st.integers(1, 9)))
def test_a_message_is_one_line_that_decodes_to_an_equal_message(text, epochs):
    recipe = Recipe(test_epochs=epochs).model_dump()
    for message in (
        TrainingRequest("a:b", {text: [text]}, TrainingRecipe.of(recipe), text, None, True, "cpu"),
        NewRuns([NewRun(0, 2**40, LaneSettings.of(recipe), None, text)]),
        Note(text),
    ):
        assert encode(message).count(b"\n") == 1
        assert decode(encode(message)) == message
