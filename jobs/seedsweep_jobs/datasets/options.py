"""The parameters that say how a data set is read."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from seedsweep_core.documents import Part

TABLE_HINT = (
    "It is read as a time series. If each row is a sample instead, name the column to predict, "
    "as in `params: {target_column: label}`"
)


class DataOptions(Part):
    model_config = ConfigDict(strict=True, extra="forbid")

    columns: list[str] | None = None
    image_size: Annotated[int, Field(ge=1, le=4096)] = 64
    target_column: str | list[str] | None = None
    """Makes a CSV file a table of samples. An empty list is for a table without targets."""
    target_kind: Literal["classes", "numbers"] | None = None
    ignore_columns: list[str] = Field(default_factory=list)
    categorical_columns: list[str] = Field(default_factory=list)
    fill_missing: bool = False

    def for_tables(self) -> list[str]:
        """The names of the parameters that are set, and that only a table of samples takes."""
        given = self.model_dump(exclude_defaults=True, exclude={"columns", "image_size"})
        return list(given)
